package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// producer turns messages into records, and chooses their partitions.
type producer struct {
	spec         sdk.ProducerSpec
	options      producerOptions
	writer       *writer
	encoder      *encoder
	keys, values format
	partitions   int // when it was bound
	unwatch      func()

	murmur2 sarama.Partitioner
	keyed   sarama.ProducerMessage // what murmur2 reads
	key     sarama.ByteEncoder
	turn    int // the partition of the last message without a key
}

// BindProducer implements [sdk.Binder]. Required groups need nothing, since a
// topic keeps its records for the groups that come later.
func (b *binder) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	p := &producer{spec: spec, murmur2: sarama.NewMurmur2Partitioner(spec.Destination)}
	if err := spec.Options.Decode(&p.options); err != nil {
		return nil, err
	}
	c, props, err := b.connect("producer", p.options.Configuration)
	if err != nil {
		return nil, err
	}
	props.Compression = cmp.Or(p.options.Compression, props.Compression)
	if p.keys, err = findFormat("key.serializer", props.KeySerializer); err != nil {
		return nil, err
	}
	if p.values, err = b.valueFormat("value.serializer", props.ValueSerializer, "use-native-encoding", spec.NativeEncoding); err != nil {
		return nil, err
	}
	p.partitions, err = b.provision(ctx, c, topicPlan{
		topicOptions: p.options.Topic, name: spec.Destination,
		partitions: max(1, spec.PartitionCount, b.options.MinPartitionCount), required: spec.PartitionCount,
	})
	if err != nil {
		return nil, err
	}
	if p.writer, err = newWriter(ctx, c, props, false); err != nil {
		return nil, err
	}
	p.writer.mu.Lock()
	p.writer.grown, p.writer.stalled = p.grown, spec.Stalled
	p.writer.mu.Unlock()
	if _, err := p.writer.outboxes(ctx, spec.Destination); err != nil {
		_ = p.writer.close(ctx)
		return nil, err
	}
	p.encoder = newEncoder(spec, p.options.HeaderPatterns, b.options.Headers)
	p.turn = rand.IntN(p.partitions)
	p.unwatch = b.watch(c, []string{spec.Destination})
	return p, nil
}

func (p *producer) grown(topic string, partitions int) {
	if topic == p.spec.Destination && partitions > p.partitions && p.spec.PartitionsChanged != nil {
		p.spec.PartitionsChanged(partitions)
	}
}

// PartitionCount implements [sdk.PartitionCounter].
func (p *producer) PartitionCount() int { return p.partitions }

// Send implements [sdk.Producer].
func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	home, err := p.writer.outboxes(ctx, p.spec.Destination)
	if err != nil {
		return err
	}
	if len(home) == 0 {
		return errDeleted(p.spec.Destination)
	}
	// Messages without a key go in equal runs, which share out the work in few batches.
	run, unkeyed := (len(batch.Messages)+len(home)-1)/len(home), 0
	records := make([]outgoing, 0, len(batch.Messages))
	refreshed := map[string][]*outbox{}
	for i := range batch.Messages {
		out := outgoing{batch: batch, index: i}
		route, err := p.record(&batch.Messages[i], &out)
		boxes := home
		if err == nil && (route.topic != p.spec.Destination || route.placed && route.partition >= len(home)) {
			boxes, err = p.lookUp(ctx, route, refreshed)
		}
		switch {
		case errors.Is(err, sdk.ErrRefused):
			batch.Resolve(i, err)
			continue
		case err != nil:
			return err
		case route.placed:
			out.to = boxes[route.partition]
		case out.Key != nil:
			out.to = boxes[p.partitionOf(out.Key, len(boxes))]
		default:
			if unkeyed%run == 0 {
				p.turn++
			}
			unkeyed++
			out.to, out.movable = boxes[p.turn%len(boxes)], true
		}
		records = append(records, out)
	}
	return p.writer.write(ctx, records)
}

// lookUp returns the partitions of a route's topic. Before it refuses a route it
// asks the cluster, once in a batch, since the topic may be new or have grown.
func (p *producer) lookUp(ctx context.Context, route routing, refreshed map[string][]*outbox) (boxes []*outbox, err error) {
	boxes, asked := refreshed[route.topic]
	if !asked && checkTopicName(route.topic) == nil {
		boxes, err = p.writer.outboxes(ctx, route.topic)
		if len(boxes) > 0 && route.placed && route.partition >= len(boxes) {
			boxes, err = p.writer.freshOutboxes(ctx, route.topic)
			asked = true
		}
		if asked || len(boxes) == 0 {
			refreshed[route.topic] = boxes
		}
	}
	switch {
	case err != nil && !isAny(err, sarama.ErrTopicAuthorizationFailed):
		return nil, err
	case len(boxes) == 0:
		return nil, refused("the header %s names %q, which is no topic that this client can use", topicHeader, route.topic)
	case route.placed && route.partition >= len(boxes):
		return nil, refused("topic %q has no partition %d", route.topic, route.partition)
	}
	return boxes, nil
}

// record fills in a message's record and says where it goes, or refuses it.
func (p *producer) record(message *sdk.Message, out *outgoing) (route routing, err error) {
	if route, err = p.encoder.encode(message, &out.Record); err != nil {
		return route, err
	}
	if route.topic == "" || !p.options.UseTopicHeader {
		route.topic = p.spec.Destination
	}
	if p.spec.Partitioned {
		route.partition, route.placed = message.Partition, true
	}
	if route.partition < 0 {
		return route, refused("topic %q has no partition %d", route.topic, route.partition)
	}
	if message.Key != nil {
		route.key = message.Key
	}
	if out.Key, err = p.keys.serialize(route.key); err != nil {
		return route, err
	}
	if out.Value, err = p.values.serialize(out.Value); err != nil {
		return route, err
	}
	out.time, out.size = route.time, recordSize(&out.Record)
	size := requestFraming + len(p.writer.props.ClientID) + batchFraming + len(route.topic) + out.size
	if limit := min(cmp.Or(int(p.writer.props.MaxRequestSize), maxRecordSize), maxRecordSize); size > limit {
		return route, fmt.Errorf("%w: the record needs a request of %d bytes, and max.request.size allows %d", sdk.ErrTooLarge, size, limit)
	}
	return route, nil
}

func (p *producer) partitionOf(key []byte, partitions int) int {
	p.key, p.keyed.Key = key, &p.key
	partition, _ := p.murmur2.Partition(&p.keyed, int32(partitions)) // bytes always encode
	return int(partition)
}

// Close implements [sdk.Producer].
func (p *producer) Close(ctx context.Context) error {
	p.unwatch()
	if p.options.CloseTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.options.CloseTimeout)
		defer cancel()
	}
	return p.writer.close(ctx)
}
