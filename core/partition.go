package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/partition"
	"github.com/streamhost/streamhost/internal/spel"
)

// PartitionBy gives the partition key for the output of that name, and for those
// whose producer.partition-key-extractor-name names it. The key is hashed as
// Java hashes its type: a string, bool, float, UUID, int32 (Integer), int64
// (Long), or int (Integer where it fits).
func PartitionBy[T any](h *Host, name string, key func(Message[T]) any) {
	h.register(func(r *registrations) {
		addNamed(r, &r.partitionKeys, "partition key", name, func(v *view) (any, error) {
			payload, err := payloadOf[T](h.converters, v.delivery, v.value)
			if err != nil {
				return nil, err
			}
			return key(Message[T]{payload, metadataOf(v.delivery, nil)}), nil
		})
	})
}

// SelectPartition replaces the hash of the partition key for the output of that
// name, and for those whose producer.partition-selector-name names it. The
// result is taken modulo the count.
func SelectPartition(h *Host, name string, selector func(key any, count int) int) {
	h.register(func(r *registrations) { addNamed(r, &r.selectors, "partition selector", name, selector) })
}

// partitioner chooses partitions as Spring does.
type partitioner struct {
	key func(*view) (any, error)
	// selector is nil when the key's hashCode decides.
	selector func(key any, count int) (any, error)
	count    int
}

// newPartitioner returns nil for an output that is not partitioned.
func (o *output) newPartitioner() (*partitioner, error) {
	c, registered := o.config.Producer, &o.host.registered
	p := &partitioner{count: c.PartitionCount}

	expression, keyErr := compile("producer.partition-key-expression", c.PartitionKeyExpression, "core.PartitionBy")
	if expression != nil {
		p.key = func(v *view) (any, error) { return expression.Eval(v) }
	} else if keyErr == nil {
		p.key, keyErr = named(registered.partitionKeys, c.PartitionKeyExtractorName, o.aliases(), "partition-key-extractor-name", "core.PartitionBy")
	}

	selector, selectorErr := compileWith(spel.CompileSelector, "producer.partition-selector-expression", c.PartitionSelectorExpression, "core.SelectPartition")
	if selector != nil {
		p.selector = func(key any, _ int) (any, error) { return selector.EvalKey(key) }
	} else if selectorErr == nil {
		var choose func(any, int) int
		choose, selectorErr = named(registered.selectors, c.PartitionSelectorName, o.aliases(), "partition-selector-name", "core.SelectPartition")
		if choose != nil {
			p.selector = func(key any, count int) (any, error) { return choose(key, count), nil }
		}
	}
	if p.selector == nil && c.PartitionHash == config.HashMurmur2 {
		p.selector = selectByMurmur2
	}
	if p.selector == nil && c.AmbiguousHash != nil && (p.key != nil || c.PartitionKeyExtractorName != "") {
		return nil, c.AmbiguousHash
	}
	if o.host.checking && c.PartitionKeyExpression == "" {
		keyErr = nil
	}
	if o.host.checking && c.PartitionSelectorExpression == "" {
		selectorErr = nil
	}
	if err := errors.Join(keyErr, selectorErr); err != nil || p.key == nil {
		return nil, err
	}
	return p, nil
}

// selectByMurmur2 hashes the key's text, as Spring Cloud Stream does from 5.1 on.
func selectByMurmur2(key any, _ int) (any, error) {
	text, err := spel.KeyText(key)
	return partition.Murmur2(text), err
}

// named returns the function that a setting names, or else the one registered for the output.
func named[F any](registered map[string]F, name string, aliases []string, setting, registrar string) (F, error) {
	if name != "" {
		aliases = []string{name}
	}
	function, ok := lookup(registered, aliases)
	if name != "" && !ok {
		return function, fmt.Errorf("producer.%s names %q; register it with %s%s", setting, name, registrar, hint(name, slices.Collect(maps.Keys(registered))))
	}
	return function, nil
}

func (p *partitioner) choose(v *view) (int, error) {
	key, err := p.key(v)
	switch {
	case err != nil:
		return 0, err
	case p.selector == nil || key == nil:
		return partition.Of(key, p.count)
	}
	selected, err := p.selector(key, p.count)
	if err != nil {
		return 0, err
	}
	return partition.Selected(selected, p.count)
}
