package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestABrokerThatCannotFenceIsRefused(t *testing.T) {
	if !testbroker.KafkaBefore("2.5") {
		t.Skip("run make test-kafka VERSION=2.4.1")
	}
	r := newRig(t, prefixOption)
	_, err := r.binder.BindConsumer(r.ctx, r.transactionalSpec())
	testkit.WantError(r, err, sdk.ErrInvalid, "Kafka 2.5")
}

// Retry copies, and each move on their way back, are transactions too.
func TestDelayedRetriesRepeatNothing(t *testing.T) {
	const records = 3000
	p := transactionalRig(t).processors(records,
		"spring.cloud.stream.bindings.in.consumer.max-attempts=1", "spring.cloud.stream.bindings.in.consumer.retry-delays=300ms,700ms,1s,1s,1s,1s,1s,1s")
	p.pace.Store(records / 2)
	older := p.start()
	p.eventually("messages wait", func() bool { return p.handled.Load() > records/2 })
	p.start()
	p.ok(older.Shutdown(p.ctx))
	p.pace.Store(1 << 62)
	p.eventually("every record has a result", func() bool { return p.countCommitted() >= records-(records+poisonEvery-1)/poisonEvery })
	p.finish(records, false)
	for _, topic := range []string{"retry." + p.topic + "." + p.group + ".500ms", "return." + p.topic + "." + p.group} {
		p.wantOnlyTransactions(topic)
	}
}

// countCommitted counts the results that are neither aborted nor markers.
func (p *processors) countCommitted() (count int) {
	for _, values := range p.readCommitted(p.out) {
		count += len(values)
	}
	return count
}

// wantOnlyTransactions asks the broker who has written to a topic.
func (r *rig) wantOnlyTransactions(topic string) {
	var written int64
	for partition := range int32(r.partitions(topic)) {
		written += must(r.client.GetOffset(topic, partition, sarama.OffsetNewest))
		request := &sarama.FetchRequest{Version: 4, MaxBytes: 1 << 20}
		request.AddBlock(topic, partition, must(r.client.GetOffset(topic, partition, sarama.OffsetOldest)), 1<<20, -1)
		for _, records := range must(must(r.client.Leader(topic, partition)).Fetch(request)).GetBlock(topic, partition).RecordsSet {
			if !records.RecordBatch.IsTransactional {
				r.Errorf("%s has records from outside a transaction", topic)
			}
		}
	}
	if written == 0 {
		r.Errorf("%s was never written", topic)
	}
}

// The broker acts on whichever request is under way, and its answer never arrives.
func testTransactionsWithLostAnswers(t *testing.T, address string, through *faultproxy.Proxy) {
	needsKafka(t, "2.5", "a transaction")
	const records = 20_000
	p := rigOn(t, address).processors(records, "spring.cloud.stream.kafka.default.consumer.recovery-interval=100",
		"spring.cloud.stream.kafka.binder.producer-properties.max.request.size=4000") // so that several requests are in flight
	p.start()
	for i := range 20 {
		p.advance(300)
		time.Sleep(time.Duration(i) * time.Millisecond)
		through.Impair(faultproxy.Fault{DropAnswers: true})
		time.Sleep(30 * time.Millisecond)
		through.Cut()
		through.Impair(faultproxy.Fault{})
	}
	uncut := rigOn(t, address)
	p.client, p.admin = uncut.client, uncut.admin
	p.finish(records, true)
}

func testDeniedTransactions(t *testing.T, address string, login []string) {
	needsKafka(t, "2.5", "a transaction")
	r := rigOn(t, address, prefixOption+"1.")
	results := r.results()
	r.send(r.producer(1), numbered(0, 2)...)
	r.createTopic(results, 1)
	r.grant("ANONYMOUS", sarama.AclResourceTransactionalID, "tx-1.", sarama.AclOperationWrite)
	_, err := r.open(append(login, prefixOption+"1.")...).BindConsumer(r.ctx, r.transactionalSpec())
	testkit.WantError(r, err, sdk.ErrInvalid, "ACL", "tx-1.")

	in := r.bindConsumer(r.transactionalSpec("enable-dlq=true"))
	settled := settlements(sdk.Ack, in.take(2))
	settled[1].Action = sdk.Park
	allowResults, allowParking := r.denyWrites(results), r.denyWrites(r.dlq())
	aborted, _ := errors.AsType[*sdk.AbortError](in.transact(results, settled, "a"))
	if aborted == nil || len(aborted.Messages) != 1 || len(aborted.Settlements) != 1 || aborted.Settlements[0].Token != settled[1].Token {
		t.Fatalf("got %+v, want the result and the parked copy refused", aborted)
	}
	testkit.WantError(r, aborted.Messages[0].Err, sdk.ErrRefused, results, "ACL")
	allowResults()
	allowParking()
	r.ok(in.transact(results, settled, "a"))
	r.wantCommitted(results, "a")
	r.wantCommitted(r.dlq(), "1")
}

// leaveOpen writes a record to the topic's first partition, in a transaction of the plain client.
func (r *rig) leaveOpen(value string) sarama.SyncProducer {
	config := plainConfig()
	config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	config.Producer.Transaction.ID, config.Producer.Transaction.Timeout = r.topic, 2*patience
	producer := must(sarama.NewSyncProducer([]string{r.address}, config))
	r.Cleanup(func() { _ = producer.Close() })
	r.ok(producer.BeginTxn())
	_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: r.topic, Value: sarama.StringEncoder(value)})
	r.ok(err)
	return producer
}

func TestRecordsBehindAnOpenTransactionAreAStall(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	r.write(r.topic, 0, "before")
	open := r.leaveOpen("within")
	r.write(r.topic, 0, "behind")
	spec := r.consumerSpec()
	stalled := stallOf(&spec)
	in := r.bindConsumer(spec)
	in.expect("before")
	r.eventually("the wait is reported", stalled("transaction that is open at offset 1"))
	r.ok(open.CommitTxn())
	in.expect("within", "behind")
	r.eventually("the stall ends", stalled(""))
}
