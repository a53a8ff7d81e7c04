// Package partitioner chooses the partitions of an output's messages, as Spring does.
package partitioner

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

// Functions are those that an application has registered, by name.
type Functions struct {
	Keys      map[string]func(message.Message) (any, error)
	Selectors map[string]func(key any, count int) int
	// Checking is set when there is no application, and so no such function.
	Checking bool
}

// Partitioner serves one output.
type Partitioner struct {
	key func(*message.Message) (any, error)
	// selector is nil when the key's hashCode decides.
	selector func(key any, count int) (any, error)
	// UsesCount is set if the selector is given the count.
	UsesCount bool
	// Count is what keys are spread over, and Known the most that the binder has reported.
	Count, Known atomic.Int64
}

// New returns nil for an output that is not partitioned.
func New(o plan.Output, registered Functions) (*Partitioner, error) {
	c, p := o.Binding.Producer, new(Partitioner)
	p.Count.Store(int64(c.PartitionCount))
	keyExpression, keyErr := message.Compile("producer.partition-key-expression", c.PartitionKeyExpression, "core.PartitionBy")
	selectorExpression, selectorErr := message.CompileWith(spel.CompileSelector,
		"producer.partition-selector-expression", c.PartitionSelectorExpression, "core.SelectPartition")
	errs := []error{keyErr, selectorErr}

	switch key, err := plan.Named(registered.Keys, c.PartitionKeyExtractorName, o.Aliases, "producer.partition-key-extractor-name", "core.PartitionBy"); {
	case c.PartitionKeyExpression != "":
		p.key = func(m *message.Message) (any, error) { return keyExpression.Eval(m) }
	case key != nil:
		p.key = func(m *message.Message) (any, error) { return key(*m) }
	case !registered.Checking:
		errs = append(errs, err)
	}
	switch choose, err := plan.Named(registered.Selectors, c.PartitionSelectorName, o.Aliases, "producer.partition-selector-name", "core.SelectPartition"); {
	case c.PartitionSelectorExpression != "":
		p.selector = func(key any, _ int) (any, error) { return selectorExpression.EvalKey(key) }
	case choose != nil:
		p.selector = func(key any, count int) (any, error) { return choose(key, count), nil }
		p.UsesCount = true
	case err != nil && !registered.Checking:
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

// Choice is a partition, in a form that outlasts a change of the count.
type Choice struct{ Selected, Count uint32 }

// Among returns the partition. A message keeps it when the destination grows, but
// not when that is made again with fewer partitions, one of which may be gone.
func (c Choice) Among(count int64) int { return int(int64(c.Selected) % min(int64(c.Count), count)) }

// Choose evaluates a message's key.
func (p *Partitioner) Choose(m *message.Message) (Choice, error) {
	count := int(p.Count.Load())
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
	return Choice{uint32(selected), uint32(count)}, err
}
