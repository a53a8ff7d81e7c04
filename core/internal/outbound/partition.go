package outbound

// partitionsChanged takes the destination's count, at each bind and when it grows.
func (o *Output) partitionsChanged(reported int) {
	if o.buffer.sized != nil {
		o.buffer.update(func(b *buffer) { b.sized.Spread(reported) })
	}
	p := o.addressing.partitioner
	if p == nil {
		return
	}
	count := int64(max(reported, o.Binding.Producer.PartitionCount))
	switch before := p.Known.Swap(count); {
	case count == before:
	case !o.ready.Load():
		p.Count.Store(count)
	case o.Binding.Producer.FollowPartitions || count < p.Count.Load():
		p.Count.Store(count)
		o.Observer.Log.Info("the destination's partitions have changed, so keys may move", "partitions", count)
	default:
		o.Observer.Log.Warn("the destination has grown, and keys keep their partitions until a restart; "+
			"set producer.dynamic-partition-updates-enabled to follow it", "partitions", count, "used", p.Count.Load())
	}
}

// Partitions counts those that keys are spread over, and is zero unless the output is partitioned.
func (o *Output) Partitions() int {
	if p := o.addressing.partitioner; p != nil {
		return int(p.Count.Load())
	}
	return 0
}
