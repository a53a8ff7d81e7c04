package kafka_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func (r *rig) dlq() string { return "error." + r.topic + "." + r.group }

func (in *input) rest() (deliveries []sdk.Delivery) {
	in.r.Helper()
	for {
		more, err := in.Receive(in.r.ctx, window)
		if errors.Is(err, io.EOF) {
			return deliveries
		}
		in.r.ok(err)
		deliveries = append(deliveries, more...)
	}
}

func TestParksAsSpringDoesAndReplays(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 3)
	r.write(r.topic, 2, "fine")
	r.write(r.topic, 2, "poison", "mine", "kept")
	in := r.consumer()
	got := in.expect("fine", "poison")
	identified := got[1].Message
	identified.SetID(got[1].BrokerID)
	if got[0].BrokerID == "" || got[0].BrokerID == got[1].BrokerID {
		t.Errorf("two records have the ids %q and %q", got[0].BrokerID, got[1].BrokerID)
	}
	id := identified.Headers.Text(sdk.HeaderID)
	in.settle(sdk.Ack, got[0])
	if r.exists(r.dlq()) {
		t.Error("the dead-letter topic exists before it is needed")
	}
	in.settle(sdk.Park, got[1])
	r.eventually("the parked record is committed", func() bool { return r.committed(2) == 2 })
	r.wantHeaders(r.read(r.dlq(), 2)[0], map[string]string{
		sdk.HeaderID: id, "mine": "kept", "x-original-topic": r.topic, "x-original-partition": "\x00\x00\x00\x02", "x-original-offset": "\x00\x00\x00\x00\x00\x00\x00\x01",
		"x-original-timestamp":      string(binary.BigEndian.AppendUint64(nil, uint64(got[1].Time.UnixMilli()))),
		"x-original-timestamp-type": "CreateTime", "x-exception-fqcn": "java.lang.RuntimeException",
		"x-exception-message": "it broke", "x-exception-stacktrace": "it broke", "streamhost_parked_by": r.group,
	})
	r.eventually("the dead-letter topic keeps its records", func() bool { return r.setting(r.dlq(), "retention.ms") == "-1" })
	back := r.returned()
	for round := 1; round <= 2; round++ {
		r.settleParked(sdk.Return)
		again := back.expect("poison")[0]
		if again.Rounds != round || again.Partition != 2 || again.Offset != 1 || !again.Time.Equal(got[1].Time) ||
			again.Headers != identified.Headers || again.Source != "" {
			t.Errorf("round %d came back as %+v", round, again)
		}
		back.settle(sdk.Park, again)
	}
	letters := r.read(r.dlq(), 2)
	want := headersOf(letters[0])
	want["streamhost_rounds"] = "2"
	r.wantHeaders(letters[2], want)
	if stored := len(r.read(r.topic, 2)); stored != 2 {
		t.Errorf("the source has %d records after two replays", stored)
	}
	r.settleParked(sdk.Replay)
	r.wantHeaders(r.read(r.topic, 2)[2], map[string]string{sdk.HeaderID: id, "mine": "kept"})
}

func TestATopicThatIsMadeAgainReusesNoID(t *testing.T) {
	r := newRig(t)
	ids := map[string]bool{}
	for range 2 {
		r.createTopic(r.topic, 1)
		r.write(r.topic, 0, "same")
		in := r.consumer()
		ids[in.expect("same")[0].BrokerID] = true
		r.ok(in.Close(r.ctx))
		r.ok(r.admin.DeleteTopic(r.topic))
		r.eventually("the topic is gone", func() bool { return !r.exists(r.topic) })
	}
	if len(ids) != 2 {
		t.Errorf("both records have the id %v", ids)
	}
}

func TestReplaysWhatSpringParkedInASharedTopic(t *testing.T) {
	r := newRig(t)
	shared := r.topic + "-dlq"
	r.createTopic(r.topic, 3)
	r.createTopic(shared, 1)
	r.write(shared, 0, "of another topic", "x-original-topic", "other")
	r.write(shared, 0, "of another group", "x-original-topic", r.topic, "streamhost_parked_by", "other")
	r.write(shared, 0, "ours", "x-original-topic", r.topic, "x-original-partition", "\x00\x00\x00\x01", "x-exception-message", "Listener failed")
	parked := r.parked("dlq-name=" + shared)
	got := parked.rest()
	if len(got) != 1 || got[0].Reason != "Listener failed" {
		t.Fatalf("listed %+v", got)
	}
	if partition, _ := got[0].Headers.Get("x-original-partition"); partition != int32(1) {
		t.Errorf("the original partition is listed as %#v", partition)
	}
	parked.settle(sdk.Replay, got...)
	if records := r.read(r.topic, 1); len(records) != 1 || string(records[0].Value) != "ours" {
		t.Errorf("partition 1 has %v", records)
	}
}

func TestDeadLetterOptions(t *testing.T) {
	r := newRig(t)
	name := r.topic + "-dead"
	t.Cleanup(func() { _ = r.admin.DeleteTopic(name) })
	r.createTopic(r.topic, 3)
	in := r.consumer("enable-dlq=true", "dlq-name="+name, "dlq-partitions=1", "dlq-producer-properties.topic.properties[retention.ms]=3600000")
	r.eventually("the setting shows", func() bool { return r.setting(name, "retention.ms") == "3600000" })
	r.write(r.topic, 2, "poison")
	in.settle(sdk.Park, in.take(1)...)
	if r.partitions(name) != 1 || len(r.read(name, 0)) != 1 {
		t.Error("want the record in the only partition")
	}
}

func TestParksAndReplaysEmbeddedHeaders(t *testing.T) {
	r := newRig(t)
	spec := r.consumerSpec()
	spec.HeaderMode = sdk.EmbeddedHeaders
	in := r.bindConsumer(spec)
	r.write(r.topic, 0, "\xff\x01\x01n\x00\x00\x00\x017body")
	in.settle(sdk.Park, in.expect("body")...)
	if record := r.read(r.dlq(), 0)[0]; len(record.Headers) > 0 || !bytes.Contains(record.Value, []byte(`"it broke"`)) {
		t.Errorf("parked as %q with %v", record.Value, record.Headers)
	}
	spec.Parked = true
	parked := r.bindConsumer(spec)
	got := parked.expect("body")
	parked.settle(sdk.Return, got...)
	if got[0].Reason != "it broke" {
		t.Errorf("the reason is %q", got[0].Reason)
	}
	want := headers(map[string]any{"n": 7})
	spec.Parked, spec.Returned = false, true
	if again := r.bindConsumer(spec).expect("body")[0]; again.Headers.WithoutID() != want || again.ID() == "" || again.Rounds != 1 {
		t.Errorf("came back with %v in round %d", again.Headers, again.Rounds)
	}
}

func TestParksARecordAtTheSizeLimit(t *testing.T) {
	const limit, framing = "max.message.bytes=100000", 72
	for _, dlq := range []string{"ours", "same limit"} {
		t.Run(dlq, func(t *testing.T) {
			r := newRig(t)
			r.createTopic(r.topic, 1, limit)
			if dlq == "same limit" {
				r.createTopic(r.dlq(), 1, limit)
			}
			sent := []sdk.Message{{Payload: make([]byte, 100000-framing)}, {Payload: randomBytes(100000 - framing)}}
			r.send(r.producer(1), sent...)
			in := r.consumer()
			in.settle(sdk.Park, in.take(2)...)
			got := r.parked().rest()
			if len(got) != 2 || !bytes.Equal(got[0].Payload, sent[0].Payload) || !bytes.Equal(got[1].Payload, sent[1].Payload) {
				t.Fatalf("%d records are parked, or they differ", len(got))
			}
			if got[0].Reason == "" || (got[1].Reason == "") != (dlq == "same limit") {
				t.Errorf("the reasons are %q and %q", got[0].Reason, got[1].Reason)
			}
		})
	}
}

func TestARecordOverTheHostsLimitIsAFaultAndIsParkedWhole(t *testing.T) {
	r := newRig(t)
	r.createTopic(r.topic, 1, "max.message.bytes=6000000")
	huge := strings.Repeat("x", 5<<20)
	r.write(r.topic, 0, huge)
	r.write(r.topic, 0, "next")
	in := r.consumer()
	got := in.expect("", "next")
	in.settle(sdk.Park, got[0])
	if got[0].Fault == "" || got[1].Fault != "" || string(r.read(r.dlq(), 0)[0].Value) != huge {
		t.Errorf("the faults are %q and %q, or the copy differs", got[0].Fault, got[1].Fault)
	}
}

func TestAFailedParkLeavesTheRecord(t *testing.T) {
	r := newRig(t, "auto-create-topics=false")
	r.createTopic(r.topic, 1)
	r.write(r.topic, 0, "no key")
	in := r.consumer()
	got := in.take(1)
	tryPark := func(words ...string) {
		t.Helper()
		failures := must(in.Settle(r.ctx, settlements(sdk.Park, got)))
		if len(failures) != 1 {
			t.Fatalf("failures: %v", failures)
		}
		testkit.WantError(t, failures[0].Err, nil, words...)
	}
	tryPark(r.dlq(), "auto-create-topics")
	r.createTopic(r.dlq(), 1, "cleanup.policy=compact")
	tryPark(r.dlq(), "key")
	r.ok(in.close())
	r.consumer().expect("no key")
}

func TestScatteredRemovalsAreKeptOrRefused(t *testing.T) {
	const count = 4000
	r := newRig(t)
	r.send(r.producer(1), numbered(0, count)...)
	in := r.roomyConsumer()
	in.settle(sdk.Park, in.take(count)...)
	parked := r.parked()
	odd := slices.DeleteFunc(parked.rest(), func(d sdk.Delivery) bool { return d.Offset%2 == 0 })
	failures := must(parked.Settle(r.ctx, settlements(sdk.Ack, odd)))
	removed := len(odd) - len(failures)
	if removed < 1400 || len(failures) == 0 {
		t.Fatalf("removed %d of %d", removed, len(odd))
	}
	testkit.WantError(t, failures[0].Err, nil, "oldest")
	r.ok(parked.close())
	parked = r.parked()
	left := parked.rest()
	if len(left) != count-removed {
		t.Errorf("%d are left after removing %d of %d", len(left), removed, count)
	}
	parked.settle(sdk.Ack, left...)
	if len(r.parked().rest()) > 0 {
		t.Error("some are left after removing all")
	}
}
