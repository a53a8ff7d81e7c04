package peer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// franz is franz-go, whose producer is idempotent and waits for all replicas.
type franz struct {
	client *kgo.Client
	job    work.Job
	tally  *work.Tally
	stop   context.CancelFunc
	reader sync.WaitGroup
}

func dialKafka(j work.Job, options ...kgo.Opt) (*kgo.Client, error) {
	secure, err := j.TLS()
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(append(options, kgo.SeedBrokers(j.Address), kgo.DialTLSConfig(secure))...)
}

// KafkaAdmin connects to a job's cluster.
func KafkaAdmin(j work.Job) (*kadm.Client, error) {
	client, err := dialKafka(j, kgo.MetadataMinAge(10*time.Millisecond))
	return kadm.NewClient(client), err
}

// Records adds up the end offsets of topics.
func Records(ctx context.Context, admin *kadm.Client, topics ...string) (sum int, err error) {
	ends, err := admin.ListEndOffsets(ctx, topics...)
	ends.Each(func(end kadm.ListedOffset) { sum += int(end.Offset) })
	return sum, errors.Join(err, ends.Error())
}

func openFranz(j work.Job, t *work.Tally) (work.Client, error) {
	codec := map[string]kgo.CompressionCodec{"": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}[j.Compression]
	options := []kgo.Opt{kgo.ProducerBatchCompression(codec), kgo.MaxBufferedRecords(j.Window)}
	if j.Callers > 0 {
		options = append(options, kgo.ProducerLinger(0))
	}
	if j.Reads() {
		options = append(options, kgo.ConsumerGroup(j.Group), kgo.ConsumeTopics(j.In), kgo.AutoCommitMarks(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client, err := dialKafka(j, options...)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &franz{client: client, job: j, tally: t, stop: stop}
	if j.Reads() {
		f.reader.Go(func() { f.read(ctx) })
	}
	return f, nil
}

// read goes on with the next polls while the results of one are confirmed, and only then marks it.
func (f *franz) read(ctx context.Context) {
	type poll struct {
		records     []*kgo.Record
		unconfirmed sync.WaitGroup
	}
	polls := make(chan *poll, 16)
	defer close(polls)
	f.reader.Go(func() {
		for p := range polls {
			p.unconfirmed.Wait()
			f.client.MarkCommitRecords(p.records...)
		}
	})
	for ctx.Err() == nil {
		fetches := f.client.PollRecords(ctx, 8192)
		f.tally.Fail(fetches.Err())
		p := &poll{records: fetches.Records()}
		confirmed := func(r *kgo.Record, err error) {
			f.confirmed(r, err)
			p.unconfirmed.Done()
		}
		for _, r := range p.records {
			o, event := f.tally.Decode(r.Value), ""
			for _, h := range r.Headers {
				if h.Key == work.EventHeader {
					event = string(h.Value)
				}
			}
			if f.job.Mode == work.Process {
				p.unconfirmed.Add(1)
				f.client.Produce(context.Background(), f.record(o), confirmed)
			}
			f.tally.Got(o, event)
		}
		polls <- p
	}
}

var contentTypeHeader = kgo.RecordHeader{Key: "contentType", Value: []byte(contentType)}

func (f *franz) record(o work.Order) *kgo.Record {
	return &kgo.Record{
		Topic: f.job.Out, Key: []byte(o.Customer), Value: o.JSON(),
		Headers: []kgo.RecordHeader{{Key: work.EventHeader, Value: []byte(o.Event())}, contentTypeHeader},
	}
}

func (f *franz) confirmed(_ *kgo.Record, err error) { f.tally.Fail(err) }

func (f *franz) Send(o work.Order) error {
	if f.job.Callers > 0 {
		return f.client.ProduceSync(context.Background(), f.record(o)).FirstErr()
	}
	f.client.Produce(context.Background(), f.record(o), f.confirmed)
	return nil
}

func (f *franz) Close() error {
	defer f.client.Close()
	f.stop()
	f.reader.Wait()
	return f.client.Flush(context.Background())
}
