package kafka_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// store writes one batch with the plain client.
func (r *rig) store(batch *sarama.RecordBatch) {
	r.Helper()
	batch.Version, batch.LastOffsetDelta, batch.CompressionLevel = 2, int32(len(batch.Records)-1), sarama.CompressionLevelDefault
	for i, record := range batch.Records {
		record.OffsetDelta = int64(i)
	}
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: 30_000}
	request.AddBatch(r.topic, 0, batch)
	r.eventually("the batch is stored", func() bool {
		code := must(must(r.client.Leader(r.topic, 0)).Produce(request)).GetBlock(r.topic, 0).Err
		if code != sarama.ErrNoError && code != sarama.ErrNotLeaderForPartition && code != sarama.ErrUnknownTopicOrPartition {
			r.Fatal(code)
		}
		return code == sarama.ErrNoError
	})
}

// batches fetches the start of a partition with the plain client.
func (r *rig) batches(partition, bytes int32) []*sarama.Records {
	request := &sarama.FetchRequest{Version: 11, SessionEpoch: -1, MaxBytes: bytes}
	request.AddBlock(r.topic, partition, 0, bytes, -1)
	return must(must(r.client.Leader(r.topic, partition)).Fetch(request)).GetBlock(r.topic, partition).RecordsSet
}

func TestABatchThatExpandsPastTheLimitIsParkedWhole(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 2)
	r.write(r.topic, 0, "before")
	half := &sarama.Record{Value: make([]byte, 46<<20)}
	r.store(&sarama.RecordBatch{ProducerID: -1, Codec: sarama.CompressionZSTD, Records: []*sarama.Record{half, new(*half)}})
	r.write(r.topic, 0, "after")
	in := r.consumer()
	got := in.take(3)
	if string(got[0].Payload)+string(got[2].Payload) != "beforeafter" || !strings.Contains(got[1].Fault, "offsets 1 to 2") {
		t.Fatalf("received %.20q, with the fault %q", payloads(got), got[1].Fault)
	}
	in.settle(sdk.Ack, got[0], got[2])
	r.eventually("the commit stops at the batch", func() bool { return r.committed(0) >= 1 })
	r.ok(in.close())

	in = r.consumer()
	in.settle(sdk.Park, in.take(1)...)
	r.eventually("the commit passes the batch", func() bool { return r.committed(0) == 4 })
	if copied := r.read(r.dlq(), 0)[0]; string(copied.Value) != string(got[1].Payload) || headersOf(copied)["streamhost_batch"] != "2" ||
		!strings.HasPrefix(string(copied.Value[61:]), "\x28\xb5\x2f\xfd") {
		t.Errorf("parked %.70q with %q, want a batch's head and then zstd", copied.Value, headersOf(copied))
	}
	parked := r.parked()
	failures := must(parked.Settle(r.ctx, settlements(sdk.Replay, parked.rest())))
	if len(failures) != 1 {
		t.Fatalf("replay failed with %v", failures)
	}
	testkit.WantError(t, failures[0].Err, sdk.ErrRefused, "whole batch")
}

func TestATopicReplacedDuringAPauseIsReadFromItsStart(t *testing.T) {
	needsKafka(t, "2.8", "telling a replaced topic by its id")
	for _, noticedBy := range []string{"fetch", "commit"} {
		t.Run(noticedBy, func(t *testing.T) {
			r := newRig(t)
			r.send(r.producer(1), numbered(0, 10)...)
			spec := r.consumerSpec()
			spec.Window = sdk.Limit{Messages: 100, Bytes: 100} // so that it stops fetching
			in := r.bindConsumer(spec)
			old := in.take(2)
			r.ok(r.admin.DeleteTopic(r.topic))
			r.eventually("the topic is gone", func() bool { return !r.exists(r.topic) })
			r.send(r.producer(1), numbered(100, 120)...)
			time.Sleep(20 * time.Millisecond) // the least that counts as a pause
			if noticedBy == "commit" {
				in.settle(sdk.Ack, old...)
			}
			for err := error(nil); noticedBy == "fetch" && err == nil; {
				if old, err = in.Receive(r.ctx, window); err != nil {
					testkit.WantError(t, err, nil, "no longer exists")
				} else if len(old[0].Payload) > 1 {
					t.Fatalf("went on in the new topic at %s", old[0].Payload)
				}
			}
			r.ok(in.close())
			r.consumer().expect("100", "101")
		})
	}
}

func TestAnOpenTransactionHoldsBackWhatFollows(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	begin := func(value string) sarama.SyncProducer {
		config := plainConfig()
		config.Producer.Idempotent, config.Producer.Transaction.ID, config.Net.MaxOpenRequests = true, r.topic+value, 1
		producer := must(sarama.NewSyncProducer([]string{r.address}, config))
		t.Cleanup(func() { _ = producer.Close() })
		r.ok(producer.BeginTxn())
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: r.topic, Value: sarama.StringEncoder(value)})
		r.ok(err)
		return producer
	}
	r.write(r.topic, 0, "first")
	aborted, committed := begin("aborted"), begin("committed")
	r.write(r.topic, 0, "last")
	// One batch a fetch, so that fetches also start inside the transactions.
	in := r.consumer(property("max.partition.fetch.bytes", "1"))
	in.settle(sdk.Ack, in.expect("first")...)
	r.eventually("the commit stops at the open transaction", func() bool { return r.committed(0) == 1 })
	r.ok(errors.Join(committed.CommitTxn(), aborted.AbortTxn()))
	in.settle(sdk.Ack, in.expect("committed", "last")...)
	r.eventually("the commit passes the markers", func() bool { return r.committed(0) == 6 })
}

// The cleaner keeps a producer's last batch even when it has removed all its records.
func testEmptiedBatches(r *rig) {
	r.createTopic(r.topic, 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
	keyed := func(key string, value []byte) {
		producer := r.producer(1)
		r.send(producer, sdk.Message{Key: []byte(key), Payload: value})
		r.ok(producer.Close(r.ctx))
	}
	large := randomBytes(2000)
	keyed("k", []byte("old"))
	keyed("k", large)
	keyed("last", []byte("end"))
	r.eventually("the first batch is emptied, and shares a segment with the second", func() bool {
		keyed("filler", []byte("x"))
		sets := r.batches(0, 1000)
		return len(sets) == 1 && sets[0].RecordBatch.PartialTrailingRecord
	})
	// The answer is the emptied batch with none, some or all of the next one's head.
	for _, bytes := range []int{1, 90, 1000} {
		spec := r.consumerSpec("start-offset=earliest", property("max.partition.fetch.bytes", strconv.Itoa(bytes)))
		spec.Group = ""
		r.bindConsumer(spec).expect(string(large), "end")
	}
}

func TestAFencedProducerConfirmsNothingMore(t *testing.T) {
	r := newRig(t)
	producer := r.producer(1)
	r.send(producer, numbered(0, 1)...)
	first := r.batches(0, 1000)[0].RecordBatch
	r.store(&sarama.RecordBatch{ProducerID: first.ProducerID, ProducerEpoch: first.ProducerEpoch + 1, Records: []*sarama.Record{{Value: []byte("fence")}}})
	for i := 1; i <= 2; i++ {
		if outcome := r.trySend(producer, numbered(i, i+1)...)[0]; outcome == nil || errors.Is(outcome, sdk.ErrRefused) {
			t.Fatalf("the outcome is %v, want unknown", outcome)
		}
	}
	r.send(r.producer(1), numbered(1, 3)...)
	r.consumer().expect("0", "fence", "1", "2")
}

func TestTheWindowBoundsExpandedBatches(t *testing.T) {
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD} {
		t.Run(codec.String(), func(t *testing.T) {
			const batches, size = 40, 1 << 20
			r := newRig(t)
			r.createTopic(r.topic, 1)
			for range batches {
				r.store(&sarama.RecordBatch{ProducerID: -1, Codec: codec, Records: []*sarama.Record{{Value: make([]byte, size)}}})
			}
			spec := r.consumerSpec()
			spec.Window.Bytes = 2 * size
			in := r.bindConsumer(spec)
			for offset := range int64(batches) {
				got := in.take(1)[0]
				if held := in.buffered(); got.Offset != offset || len(got.Payload) != size || held > spec.Window.Bytes+2*size {
					t.Fatalf("offset %d came as %d with %d bytes, and %d more were in memory", offset, got.Offset, len(got.Payload), held)
				}
				in.settle(sdk.Ack, got)
			}
		})
	}
}

func TestAnAnonymousConsumerSkipsNoneOfATopicThatWasDeleted(t *testing.T) {
	r := newRig(t)
	spec := r.consumerSpec()
	spec.Group = ""
	in := r.bindConsumer(spec)
	r.ok(r.admin.DeleteTopic(r.topic))
	testkit.WantError(t, in.Consumer.(sdk.Watcher).Watch(r.ctx), nil, "no longer exists")
	r.ok(in.close())
	r.send(r.producer(1), numbered(0, 1)...)
	in = r.bindConsumer(spec)
	r.send(r.producer(1), numbered(1, 2)...)
	in.expect("0", "1")
}
