package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
)

// producer turns messages into records, and chooses their partitions.
type producer struct {
	spec       sdk.ProducerSpec
	options    producerOptions
	writer     *writer
	encoder    *encoder
	partitions int // when it was bound
	keyBytes   int // the width of a numeric key, or 0
	unwatch    func()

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
	if p.keyBytes, err = keyWidth(props.KeySerializer); err != nil {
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
	if _, err := p.writer.outboxes(ctx, spec.Destination); err != nil {
		_ = p.writer.close(ctx)
		return nil, err
	}
	p.encoder = newEncoder(spec, p.options.HeaderPatterns, b.options.Headers)
	p.turn = anyIndex(p.partitions)
	p.unwatch = b.watch(c, []string{spec.Destination})
	return p, nil
}

func anyIndex(length int) int { return rand.IntN(length) }

func keyWidth(serializer string) (int, error) {
	switch className(serializer) {
	case "", "ByteArraySerializer", "BytesSerializer", "ByteBufferSerializer", "StringSerializer", "UUIDSerializer":
		return 0, nil
	case "ShortSerializer":
		return 2, nil
	case "IntegerSerializer":
		return 4, nil
	case "LongSerializer":
		return 8, nil
	}
	return 0, invalid("key.serializer %s cannot run here; remove it, and give each key as the bytes that it would write", serializer)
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
	for i := range batch.Messages {
		message := &batch.Messages[i]
		out := outgoing{batch: batch, index: i}
		route, refusal := p.record(message, &out)
		boxes := home
		if refusal == nil && p.options.UseTopicHeader && route.topic != "" {
			if boxes = nil; checkTopicName(route.topic) == nil {
				if boxes, err = p.writer.outboxes(ctx, route.topic); err != nil && !isAny(err, sarama.ErrTopicAuthorizationFailed) {
					return err
				}
			}
			if len(boxes) == 0 {
				refusal = refused("the header %s names %q, which is no topic that this client can use", topicHeader, route.topic)
			}
		}
		if refusal != nil {
			batch.Resolve(i, refusal)
			continue
		}
		partition := route.partition
		switch {
		case p.spec.Partitioned:
			partition = message.Partition
		case route.placed:
		case out.Key != nil:
			partition = p.partitionOf(out.Key, len(boxes))
		default:
			if unkeyed%run == 0 {
				p.turn++
			}
			unkeyed++
			partition = p.turn % len(boxes)
		}
		if partition < 0 || partition >= len(boxes) {
			batch.Resolve(i, refused("topic %q has no partition %d", boxes[0].topic, partition))
			continue
		}
		out.to = boxes[partition]
		records = append(records, out)
	}
	return p.writer.write(ctx, records)
}

// record fills in a message's record, or refuses it.
func (p *producer) record(message *sdk.Message, out *outgoing) (routing, error) {
	route, err := p.encoder.encode(message, &out.Record)
	if err != nil {
		return route, err
	}
	if out.Key = message.Key; out.Key == nil {
		out.Key = route.key
	}
	if p.keyBytes > 0 && out.Key != nil {
		number, err := strconv.ParseInt(string(out.Key), 10, 8*p.keyBytes)
		if err != nil {
			return route, refused("key.serializer needs a key that is a whole number of %d bits", 8*p.keyBytes)
		}
		out.Key = binary.BigEndian.AppendUint64(nil, uint64(number))[8-p.keyBytes:]
	}
	out.size = recordSize(&out.Record)
	if limit := min(cmp.Or(int(p.writer.props.MaxRequestSize), maxRecordSize), maxRecordSize); out.size > limit {
		return route, fmt.Errorf("%w: the record has %d bytes, and max.request.size allows %d", sdk.ErrTooLarge, out.size, limit)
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
