package sdk

import (
	"cmp"
	"fmt"
)

// Limits are the most that a binder carries, whatever the content or spelling.
// Zero declares none. The binder accepts what is at a limit and refuses what is
// past it, which the Check methods do. Declare only what no setting of the
// broker can raise.
type Limits struct {
	// MessageBytes bounds [Message.Size].
	MessageBytes int
	KeyBytes     int
	// HeaderBytes bounds the length of [Headers.Packed], and Headers their number.
	HeaderBytes int
	Headers     int
	// DestinationBytes and GroupBytes bound the lengths of names, before any escaping.
	DestinationBytes int
	GroupBytes       int
	// Partitions bounds those of one destination.
	Partitions int
}

// CheckMessage refuses a message that is past a limit with [ErrTooLarge].
func (l *Limits) CheckMessage(m *Message) error {
	switch {
	case exceeds(m.Size(), l.MessageBytes):
		return fmt.Errorf("%w: it has %d bytes, and the binder carries %d", ErrTooLarge, m.Size(), l.MessageBytes)
	case exceeds(len(m.Key), l.KeyBytes):
		return fmt.Errorf("%w: its key has %d bytes, and the binder carries %d", ErrTooLarge, len(m.Key), l.KeyBytes)
	case exceeds(len(m.Headers.packed), l.HeaderBytes):
		return fmt.Errorf("%w: its headers have %d bytes, and the binder carries %d", ErrTooLarge, len(m.Headers.packed), l.HeaderBytes)
	case l.Headers > 0 && m.Headers.Len() > l.Headers:
		return fmt.Errorf("%w: it has %d headers, and the binder carries %d", ErrTooLarge, m.Headers.Len(), l.Headers)
	}
	return nil
}

// CheckProducer refuses, with [ErrInvalid], names and partitions that the binder declares it cannot have.
func (s *Spec) CheckProducer(p ProducerSpec) error {
	err := cmp.Or(checkName("destination", p.Destination, s.Limits.DestinationBytes), s.checkPartitions(p.Partitioned, p.PartitionCount))
	for _, group := range p.RequiredGroups {
		err = cmp.Or(err, checkName("group", group, s.Limits.GroupBytes))
	}
	return err
}

// CheckConsumer is like [Spec.CheckProducer].
func (s *Spec) CheckConsumer(c ConsumerSpec) error {
	return cmp.Or(
		checkName("destination", c.Destination, s.Limits.DestinationBytes),
		checkName("group", c.Group, s.Limits.GroupBytes),
		s.checkPartitions(c.Partitioned, c.InstanceCount),
	)
}

func (s *Spec) checkPartitions(partitioned bool, count int) error {
	switch {
	case partitioned && s.Capabilities.NoPartitions:
		return fmt.Errorf("%w: the %s binder has no partitions", ErrInvalid, s.Name)
	case partitioned && exceeds(count, s.Limits.Partitions):
		return fmt.Errorf("%w: %d partitions are more than the binder's limit of %d", ErrInvalid, count, s.Limits.Partitions)
	}
	return nil
}

func checkName(kind, name string, limit int) error {
	if exceeds(len(name), limit) {
		return fmt.Errorf("%w: the %s %q has %d bytes, and the binder's limit is %d; shorten it", ErrInvalid, kind, name, len(name), limit)
	}
	return nil
}

func exceeds(n, limit int) bool { return limit > 0 && n > limit }
