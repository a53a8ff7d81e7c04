package kafka_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
)

var errNotNow = errors.New("not now")

// retryingHost has the input "in" on the rig's topic, whose handler fails each message the first time.
func (r *rig) retryingHost(got *testkit.List[core.Message[[]byte]], settings ...string) *core.Host {
	pairs := slices.Concat([]string{
		"default-binder=kafka", "kafka.binder.brokers=" + r.address,
		"bindings.in.destination=" + r.topic, "bindings.in.group=" + r.group, "bindings.in.consumer.retry-delays=1s",
	}, settings)
	for i := range pairs {
		pairs[i] = "streamhost." + pairs[i]
	}
	cfg := must(config.Load(config.NoSearch(), config.Environ(nil), config.Set(pairs...)))
	host := must(core.New(cfg, core.WithBinder(kafka.Plugin), core.WithLogger(slog.New(slog.NewTextHandler(r.log, nil)))))
	core.Consume(host, "in", func(_ context.Context, m core.Message[[]byte]) error {
		got.Add(m)
		if m.Retries == 0 || string(m.Payload) == "poison" {
			return errNotNow
		}
		return nil
	})
	r.Cleanup(func() { r.ok(host.Shutdown(r.ctx)) })
	return host
}

func TestWaitingTopicsKeepEverythingAndAreTrimmed(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 6, "cleanup.policy=delete", "retention.ms=600000")
	var got testkit.List[core.Message[[]byte]]
	r.ok(r.retryingHost(&got).Start(r.ctx))
	r.write(r.topic, 5, "poison", "foreign", "header")

	letters := "error." + r.topic + "." + r.group
	r.eventually("the record is parked", func() bool { return got.Len() == 2 && r.exists(letters) && len(r.read(letters, 5)) == 1 })
	letter := r.read(letters, 5)[0]
	for name, want := range map[string]string{"x-original-topic": r.topic, "x-original-partition": "\x00\x00\x00\x05", "foreign": "header", "contentType": ""} {
		if got := headersOf(letter)[name]; got != want {
			t.Errorf("the parked record's %s is %q, want %q", name, got, want)
		}
	}
	if first, again := got.All()[0], got.All()[1]; first.ID != again.ID || again.Partition != 5 {
		t.Errorf("got %+v, and then %+v", first, again)
	}
	for _, topic := range []string{"retry." + r.topic + "." + r.group + ".500ms", "return." + r.topic + "." + r.group} {
		if kept := r.setting(topic, "retention.ms") + r.setting(topic, "retention.bytes") + r.setting(topic, "cleanup.policy"); kept != "-1-1delete" {
			t.Errorf("%s has %s", topic, kept)
		}
		r.eventually(topic+" is trimmed", func() bool {
			var oldest, newest int64
			for partition := range int32(r.partitions(topic)) {
				oldest += must(r.client.GetOffset(topic, partition, sarama.OffsetOldest))
				newest += must(r.client.GetOffset(topic, partition, sarama.OffsetNewest))
			}
			return newest > 0 && oldest == newest
		})
	}
}

func TestStartUpListsTheWaitingTopicsThatItMayNotCreate(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1)
	err := r.retryingHost(nil, "kafka.binder.auto-create-topics=false").Start(r.ctx)
	stem := r.topic + "." + r.group
	testkit.WantError(t, err, nil, "retry-delays", "retention.ms=-1", `"return.`+stem+`"`, `"retry.`+stem+`.500ms"`, `"retry.`+stem+`.12h"`, `"retry.`+stem+`.used"`)
}

func TestAWaitingTopicThatCouldLoseRecordsStopsStartUp(t *testing.T) {
	r := newRig(t)
	r.createTopic("retry."+r.topic+"."+r.group+".1h", 1, "retention.ms=86400000")
	testkit.WantError(t, r.retryingHost(nil).Start(r.ctx), nil, ".1h", "retention.ms=86400000")
}

func TestAnInputThatNeverRetriesMakesNoTopic(t *testing.T) {
	r := newRig(t)
	cfg := must(config.Load(config.NoSearch(), config.Environ(nil), config.Set("streamhost.default-binder=kafka", "streamhost.kafka.binder.brokers="+r.address,
		"streamhost.bindings.in.destination="+r.topic, "streamhost.bindings.in.group="+r.group)))
	host := must(core.New(cfg, core.WithBinder(kafka.Plugin)))
	var got testkit.List[[]byte]
	core.Consume(host, "in", func(_ context.Context, m core.Message[[]byte]) error { got.Add(m.Payload); return nil })
	r.ok(host.Start(r.ctx))
	r.write(r.topic, 0, "a")
	r.eventually("the record is handled", func() bool { return got.Len() == 1 })
	r.ok(host.Shutdown(r.ctx))
	for topic := range must(r.admin.ListTopics()) {
		if topic != r.topic && strings.Contains(topic, r.topic) {
			t.Errorf("%s was made", topic)
		}
	}
}

func TestAPatternInputRetriesAndSkipsWhatWaits(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 2)
	r.Cleanup(func() {
		for topic := range must(r.admin.ListTopics()) {
			if strings.HasPrefix(topic, "retry.") && strings.Contains(topic, r.topic) {
				r.ok(r.admin.DeleteTopic(topic))
			}
		}
	})
	var got testkit.List[core.Message[[]byte]]
	host := r.retryingHost(&got, "bindings.in.destination=.*"+r.topic+".*", "kafka.bindings.in.consumer.destination-is-pattern=true",
		"kafka.bindings.in.consumer.configuration.metadata.max.age.ms=500", "bindings.out.destination="+r.topic, "bindings.out.producer.max-delay=1h")
	r.ok(host.Start(r.ctx))
	r.ok(host.Send(r.ctx, "out", []byte("a"), core.Delay(time.Second), core.Header("kafka_partitionId", 1)))
	r.eventually("the retry comes, and the waiting topics are skipped", func() bool {
		log := r.log.String()
		return got.Len() >= 2 && strings.Contains(log, "skips the topic retry.") && strings.Contains(log, "skips the topic delay.")
	})
	for i, m := range got.All() {
		if m.Destination != r.topic || m.Partition != 1 || m.Retries != i {
			t.Errorf("got %+v", m)
		}
	}
	for name := range headersOf(r.read(r.topic, 1)[0]) {
		if strings.HasPrefix(name, "streamhost_wait") {
			t.Errorf("other readers see the header %s", name)
		}
	}
}

func TestRetriesAndDelaysCommitInTransactions(t *testing.T) {
	r := transactionalRig(t)
	r.createTopic(r.topic, 2)
	const count = 200
	var got testkit.List[core.Message[[]byte]]
	settings := []string{"kafka.binder." + prefixOption, "bindings.out.destination=" + r.topic, "bindings.out.producer.max-delay=1h"}
	first := r.retryingHost(&got, settings...)
	r.ok(first.Start(r.ctx))
	for i := range count {
		r.ok(first.Send(r.ctx, "out", []byte(strconv.Itoa(i)), core.Delay(time.Duration(1+i%7*400)*time.Millisecond)))
	}
	second := r.retryingHost(&got, settings...)
	r.ok(second.Start(r.ctx))
	r.eventually("some have failed", func() bool { return got.Len() >= count/4 })
	r.ok(first.Shutdown(r.ctx))
	r.eventually("each has come back", func() bool {
		back := map[string]bool{}
		for _, m := range got.All() {
			if m.Retries == 1 {
				back[string(m.Payload)] = true
			}
		}
		return len(back) == count
	})
	r.ok(second.Shutdown(r.ctx))
	if delayed := slices.Concat(r.readCommitted(r.topic)...); len(delayed) != count {
		t.Errorf("%d delayed records are committed, want %d", len(delayed), count)
	}
	// A transaction leaves a marker after its records, and a plain write does not.
	returns := "return." + r.topic + "." + r.group
	if end := must(r.client.GetOffset(returns, 0, sarama.OffsetNewest)) + must(r.client.GetOffset(returns, 1, sarama.OffsetNewest)); end <= count {
		t.Errorf("%s ends at %d, so it has no transaction markers", returns, end)
	}
}
