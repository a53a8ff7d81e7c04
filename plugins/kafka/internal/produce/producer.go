// Package produce stores records in order: a [Writer] keeps a send buffer for
// each partition and a send loop for each broker, and a producer chooses the partitions.
package produce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// Config is what a producer needs of its binding.
type Config struct {
	Spec           sdk.ProducerSpec
	Logger         *slog.Logger
	Encoder        *record.Encoder
	Partitions     int // when it was bound
	UseTopicHeader bool
	CloseTimeout   time.Duration
	// Redirect, if set, completes each record and says where it goes. The destination is then no topic.
	Redirect func(context.Context, *sdk.Message, *wire.Record) (client.TopicPartition, error)
}

// producer is a router with a writer of its own.
type producer struct {
	*Router
	writer  *Writer
	unwatch func()
}

// Router turns an output's messages into records, and chooses their partitions. It serves one goroutine.
type Router struct {
	Config
	keyed sarama.ProducerMessage // what murmur2 reads
	key   sarama.ByteEncoder
	turn  int // the partition of the last message without a key
}

// NewRouter returns a router for a topic that exists.
func NewRouter(config Config) *Router {
	return &Router{Config: config, turn: rand.IntN(config.Partitions)}
}

// NewProducer starts a producer for a topic that exists.
func NewProducer(ctx context.Context, c *client.Cluster, props client.Properties, config Config) (_ sdk.Producer, err error) {
	topic := config.Spec.Destination
	p := &producer{Router: NewRouter(config)}
	if p.writer, err = NewWriter(ctx, c, props, WriterOptions{Logger: config.Logger, grown: p.grown, stalled: config.Spec.Stalled}); err != nil {
		return nil, err
	}
	if config.Redirect != nil {
		p.unwatch = func() {}
		return p, nil
	}
	if _, err := p.writer.Buffers(ctx, topic); err != nil {
		_ = p.writer.Close(ctx)
		return nil, err
	}
	p.unwatch = c.Watch([]string{topic})
	return p, nil
}

func (p *producer) grown(topic string, partitions int) {
	if topic == p.Spec.Destination && partitions > p.Partitions && p.Spec.PartitionsChanged != nil {
		p.Spec.PartitionsChanged(partitions)
	}
}

// PartitionCount implements [sdk.PartitionCounter].
func (p *producer) PartitionCount() int { return p.Partitions }

// Send implements [sdk.Producer].
func (p *producer) Send(ctx context.Context, batch *sdk.Batch) error {
	records, err := p.Route(ctx, p.writer, batch)
	if err != nil {
		return err
	}
	return p.writer.Write(ctx, records)
}

// Route returns a batch's records for a writer, and resolves the messages that it refuses.
func (p *Router) Route(ctx context.Context, w *Writer, batch *sdk.Batch) ([]Record, error) {
	if p.Redirect != nil {
		return p.redirect(ctx, w, batch)
	}
	home, err := w.Buffers(ctx, p.Spec.Destination)
	if err != nil {
		return nil, err
	}
	if len(home) == 0 {
		return nil, client.Deleted(p.Spec.Destination)
	}
	// Messages without a key go in equal runs, which share out the work in few batches.
	run, unkeyed := (len(batch.Messages)+len(home)-1)/len(home), 0
	records := make([]Record, 0, len(batch.Messages))
	refreshed := map[string][]*Buffer{}
	for i := range batch.Messages {
		out := Record{time: timeOfSending, batch: batch, index: int32(i)}
		route, err := p.prepare(w, &batch.Messages[i], &out)
		buffers := home
		if err == nil && (route.Topic != p.Spec.Destination || route.Placed && route.Partition >= len(home)) {
			buffers, err = lookUp(ctx, w, route, refreshed)
		}
		switch {
		case errors.Is(err, sdk.ErrRefused):
			batch.Resolve(i, err)
			continue
		case err != nil:
			return nil, err
		case route.Placed:
			out.to = buffers[route.Partition]
		case out.content.Key != nil:
			out.to = buffers[p.partitionOf(out.content.Key, len(buffers))]
		default:
			if unkeyed%run == 0 {
				p.turn++
			}
			unkeyed++
			out.to, out.movable = buffers[p.turn%len(buffers)], true
		}
		records = append(records, out)
	}
	return records, nil
}

func (p *Router) redirect(ctx context.Context, w *Writer, batch *sdk.Batch) ([]Record, error) {
	records := make([]Record, 0, len(batch.Messages))
	for i := range batch.Messages {
		var content wire.Record
		var to client.TopicPartition
		_, err := p.Encoder.Encode(&batch.Messages[i], &content)
		if err == nil {
			to, err = p.Redirect(ctx, &batch.Messages[i], &content)
		}
		if errors.Is(err, sdk.ErrRefused) {
			batch.Resolve(i, err)
			continue
		} else if err != nil {
			return nil, err
		}
		buffers, err := w.Buffers(ctx, to.Topic)
		if err == nil && int(to.Partition) >= len(buffers) {
			buffers, err = w.freshBuffers(ctx, to.Topic)
		}
		if err != nil || int(to.Partition) >= len(buffers) {
			return nil, cmp.Or(err, client.Deleted(to.Topic))
		}
		records = append(records, NewRecord(content, buffers[to.Partition], batch, i))
	}
	return records, nil
}

// lookUp returns the partitions of a route's topic. Before it refuses a route it
// asks the cluster, once in a batch, since the topic may be new or have grown.
func lookUp(ctx context.Context, w *Writer, route record.Routing, refreshed map[string][]*Buffer) (buffers []*Buffer, err error) {
	buffers, asked := refreshed[route.Topic]
	if !asked && client.CheckTopicName(route.Topic) == nil {
		buffers, err = w.Buffers(ctx, route.Topic)
		if len(buffers) > 0 && route.Placed && route.Partition >= len(buffers) {
			buffers, err = w.freshBuffers(ctx, route.Topic)
			asked = true
		}
		if asked || len(buffers) == 0 {
			refreshed[route.Topic] = buffers
		}
	}
	switch {
	case err != nil && !client.IsAny(err, sarama.ErrTopicAuthorizationFailed):
		return nil, err
	case len(buffers) == 0:
		return nil, refused("the header kafka_topic names %q, which is no topic that this client can use", route.Topic)
	case route.Placed && route.Partition >= len(buffers):
		return nil, refused("topic %q has no partition %d", route.Topic, route.Partition)
	}
	return buffers, nil
}

// prepare fills in a message's record and says where it goes, or refuses it.
func (p *Router) prepare(w *Writer, message *sdk.Message, out *Record) (route record.Routing, err error) {
	if route, err = p.Encoder.Encode(message, &out.content); err != nil {
		return route, err
	}
	if route.Topic == "" || !p.UseTopicHeader {
		route.Topic = p.Spec.Destination
	}
	if p.Spec.Partitioned {
		route.Partition, route.Placed = message.Partition, true
	}
	if route.Partition < 0 {
		return route, refused("topic %q has no partition %d", route.Topic, route.Partition)
	}
	if !route.Time.IsZero() {
		out.time = route.Time.UnixMilli()
	}
	size := requestFraming + len(w.props.ClientID) + batchFraming + len(route.Topic) + out.content.Size()
	if limit := min(cmp.Or(int(w.props.MaxRequestSize), wire.MaxSize), wire.MaxSize); size > limit {
		return route, fmt.Errorf("%w: the record needs a request of %d bytes, and max.request.size allows %d", sdk.ErrTooLarge, size, limit)
	}
	return route, nil
}

// murmur2 has state only for messages without a key, which it never gets.
var murmur2 = sarama.NewMurmur2Partitioner("")

func (p *Router) partitionOf(key []byte, partitions int) int {
	p.key, p.keyed.Key = key, &p.key
	partition, _ := murmur2.Partition(&p.keyed, int32(partitions)) // bytes always encode
	return int(partition)
}

// Close implements [sdk.Producer].
func (p *producer) Close(ctx context.Context) error {
	p.unwatch()
	if p.CloseTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.CloseTimeout)
		defer cancel()
	}
	return p.writer.Close(ctx)
}
