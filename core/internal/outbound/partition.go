package outbound

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/internal/partition"
	"github.com/streamhost/streamhost/internal/spel"
)

// partitioner chooses partitions as Spring does.
type partitioner struct {
	key func(*message.Message) (any, error)
	// selector is nil when the key's hashCode decides.
	selector func(key any, count int) (any, error)
	// usesCount is set if the selector is given the count.
	usesCount bool
	// count is what keys are spread over, and known the most that the binder has reported.
	count, known atomic.Int64
}

// newPartitioner returns nil for an output that is not partitioned.
func (o *Output) newPartitioner() (*partitioner, error) {
	c, p := o.Binding.Producer, new(partitioner)
	p.count.Store(int64(c.PartitionCount))
	keyExpression, keyErr := message.Compile("producer.partition-key-expression", c.PartitionKeyExpression, "core.PartitionBy")
	selectorExpression, selectorErr := message.CompileWith(spel.CompileSelector,
		"producer.partition-selector-expression", c.PartitionSelectorExpression, "core.SelectPartition")
	errs := []error{keyErr, selectorErr}

	switch key, err := plan.Named(o.set.PartitionKeys, c.PartitionKeyExtractorName, o.Aliases, "producer.partition-key-extractor-name", "core.PartitionBy"); {
	case c.PartitionKeyExpression != "":
		p.key = func(m *message.Message) (any, error) { return keyExpression.Eval(m) }
	case key != nil:
		p.key = func(m *message.Message) (any, error) { return key(*m) }
	case !o.set.Checking:
		errs = append(errs, err)
	}
	switch choose, err := plan.Named(o.set.Selectors, c.PartitionSelectorName, o.Aliases, "producer.partition-selector-name", "core.SelectPartition"); {
	case c.PartitionSelectorExpression != "":
		p.selector = func(key any, _ int) (any, error) { return selectorExpression.EvalKey(key) }
	case choose != nil:
		p.selector = func(key any, count int) (any, error) { return choose(key, count), nil }
		p.usesCount = true
	case err != nil && !o.set.Checking:
		errs = append(errs, err)
	case c.PartitionHash == config.HashMurmur2:
		p.selector = selectByMurmur2
	case p.key != nil || c.PartitionKeyExtractorName != "":
		errs = append(errs, c.AmbiguousHash)
	}
	if err := errors.Join(errs...); err != nil || p.key == nil {
		return nil, err
	}
	return p, nil
}

// selectByMurmur2 hashes the key's text, as Spring Cloud Stream does from 5.1 on.
func selectByMurmur2(key any, _ int) (any, error) {
	text, err := spel.KeyText(key)
	return partition.Murmur2(text), err
}

// partitionsChanged takes the destination's count, at each bind and when it grows.
func (o *Output) partitionsChanged(reported int) {
	p := o.addressing.partitioner
	if p == nil {
		return
	}
	count := int64(max(reported, o.Binding.Producer.PartitionCount))
	switch before := p.known.Swap(count); {
	case count == before:
	case !o.ready.Load():
		p.count.Store(count)
	case o.Binding.Producer.FollowPartitions || count < p.count.Load():
		p.count.Store(count)
		o.Observer.Log.Info("the destination's partitions have changed, so keys may move", "partitions", count)
	default:
		o.Observer.Log.Warn("the destination has grown, and keys keep their partitions until a restart; "+
			"set producer.dynamic-partition-updates-enabled to follow it", "partitions", count, "used", p.count.Load())
	}
}

// choice is a partition, in a form that outlasts a change of the count.
type choice struct{ selected, count uint32 }

// among returns the partition. A message keeps it when the destination grows, but
// not when that is made again with fewer partitions, one of which may be gone.
func (c choice) among(count int64) int { return int(int64(c.selected) % min(int64(c.count), count)) }

func (p *partitioner) choose(m *message.Message) (choice, error) {
	count := int(p.count.Load())
	key, err := p.key(m)
	var selected int
	switch {
	case err != nil:
	case p.selector == nil || key == nil:
		selected, err = partition.Of(key, math.MaxInt)
	default:
		var result any
		if result, err = p.selector(key, count); err == nil {
			selected, err = partition.Selected(result, math.MaxInt)
		}
	}
	return choice{uint32(selected), uint32(count)}, err
}

// Partitions counts those that keys are spread over, and is zero unless the output is partitioned.
func (o *Output) Partitions() int {
	if p := o.addressing.partitioner; p != nil {
		return int(p.count.Load())
	}
	return 0
}
