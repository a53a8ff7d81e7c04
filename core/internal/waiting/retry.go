package waiting

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/internal/binders"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/internal/delay"
	"github.com/streamhost/streamhost/sdk"
)

// maxErrorBytes keeps a stack trace from making a copy too large.
const maxErrorBytes = 1 << 10

// Copies gather for gatherTime, since a request costs a broker as much as hundreds of deliveries do.
// Their originals take up the input's window meanwhile, so a small one shortens that time.
const gatherTime, gatherPerMessage = 20 * time.Millisecond, 10 * time.Microsecond

// returnPath returns the ladder to the return path of one of an input's destinations.
func (s *Set) returnPath(in *inbound.Input, destination string) *ladder {
	spec := in.Specs()[slices.IndexFunc(in.Specs(), func(spec sdk.ConsumerSpec) bool { return spec.Destination == destination })]
	to := sdk.ProducerSpec{
		Binding: spec.Binding, Destination: destination, ReturnTo: spec.Group, Partitioned: spec.Partitioned,
		PartitionCount: max(spec.InstanceCount, spec.PartitionCount), NativeEncoding: spec.NativeDecoding, Options: spec.Options,
	}
	if spec.HeaderMode == sdk.EmbeddedHeaders {
		to.HeaderMode = spec.HeaderMode
	}
	l := s.ladder(in.Binder(), to)
	l.output.Pause.Store(int64(min(gatherTime, time.Duration(spec.Window.Messages)*gatherPerMessage)))
	return l
}

// Postponer returns the function by which an input sends a failed message to wait.
func (s *Set) Postponer(in *inbound.Input) inbound.Postponer {
	var ladders sync.Map // by destination
	return func(ctx context.Context, destination string, m message.Message, wait time.Duration, cause error) error {
		copied, err := retryCopy(m, in.Binder().Spec.RoutingHeaders, cause)
		if err != nil {
			return failure.Mark(err, failure.Permanent)
		}
		copied.Delay = wait
		l, known := ladders.Load(destination)
		if !known {
			l, _ = ladders.LoadOrStore(destination, s.returnPath(in, destination))
		}
		return l.(*ladder).output.Copy(ctx, &copied)
	}
}

func retryCopy(m message.Message, routingHeaders []string, cause error) (sdk.Message, error) {
	d, reason := m.Raw, failure.Reason(cause)
	retry := sdk.Retry{
		Group: m.Origin.Group, Count: 1, Error: strings.ToValidUTF8(reason[:min(len(reason), maxErrorBytes)], ""),
		Source: d.Source, Partition: d.Partition, Offset: d.Offset, Route: d.Route, Time: d.Time, Rounds: d.Rounds,
	}
	if m.Retry != nil {
		retry.Count, retry.Partition = m.Retry.Count+1, m.Retry.Partition
	}
	if year := retry.Time.Year(); year < 0 || year > 9999 {
		retry.Time = time.Time{} // a sender's time may be any number, and must not cost the message its retries
	}
	isRouting := func(name string) bool { return slices.Contains(routingHeaders, name) }
	if routing := d.Headers.Without(func(name string) bool { return !isRouting(name) }).Packed(); routing != "" {
		retry.Routing = []byte(routing)
	}
	var added sdk.HeaderBuilder
	text, err := json.Marshal(&retry)
	added.AddBytes(sdk.RetryHeader, text)
	copied := sdk.Message{
		Payload: d.Payload, Key: d.Key, ContentType: d.ContentType, Partition: d.Partition,
		Headers: d.Headers.Without(isRouting).With(added.Headers()),
	}
	if d.BrokerID != "" && copied.ID() == "" {
		copied.SetID(d.BrokerID) // the copy has another place at the broker
	}
	return copied, err
}

// StartRetries makes sure that what waits for a running input comes back. With retry-delays it binds
// all that they need. Otherwise nothing waits unless RetryAfter has been used, which it watches for.
func (s *Set) StartRetries(ctx context.Context, in *inbound.Input) error {
	can := in.Binder().Spec.Capabilities
	var errs []error
	for _, destination := range in.Binding.Destinations() {
		switch {
		case len(in.Binding.Consumer.RetryDelays) > 0:
			errs = append(errs, s.returnPath(in, destination).output.AutoStart(ctx))
		case in.Binding.Group != "" && !can.Delay && delay.Supports(can):
			s.seek(s.returnPath(in, destination))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return in.Wrap(fmt.Errorf("consumer.retry-delays: %w", err))
	}
	return nil
}

// seek starts to read a ladder once any host has used it.
func (s *Set) seek(l *ladder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.sought || s.closed {
		return
	}
	l.sought = true
	s.binding.Go(func() {
		s.keepTrying(&l.unsought, l.awaitUse)
		if s.quit.Err() == nil {
			s.move(l)
		}
	})
}

// awaitUse returns once there is a message in [delay.Used], and leaves that to the group's other members.
func (l *ladder) awaitUse(ctx context.Context) error {
	spec := l.consumerSpec(delay.Used)
	spec.MemberID, spec.Window, spec.Recall = rand.Text(), sdk.Limit{Messages: 1, Bytes: 1}, func(int, sdk.Token) {}
	consumer, err := l.binder.BindConsumer(ctx, spec)
	if err != nil {
		return err
	}
	_, err = consumer.Receive(ctx, spec.Window)
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), binders.CloseTime)
	defer cancel()
	_ = consumer.Close(closing) // it has settled nothing
	return err
}
