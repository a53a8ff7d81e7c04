package kafka_test

import (
	"bytes"
	"crypto/rand"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestProvisioning(t *testing.T) {
	t.Run("creates", func(t *testing.T) {
		r := newRig(t, "min-partition-count=3")
		producer := r.producer(2, "topic.properties[retention.ms]=123456")
		if count := producer.(sdk.PartitionCounter).PartitionCount(); count != 3 || r.partitions(r.topic) != 3 {
			t.Errorf("%d partitions, want 3", count)
		}
		r.eventually("the setting shows", func() bool { return r.setting(r.topic, "retention.ms") == "123456" })
	})
	t.Run("for instances times concurrency", func(t *testing.T) {
		r := newRig(t)
		spec := r.consumerSpec()
		spec.InstanceCount, spec.Concurrency = 2, 3
		if r.bindConsumer(spec); r.partitions(r.topic) != 6 {
			t.Errorf("%d partitions, want 6", r.partitions(r.topic))
		}
	})
	t.Run("by replica assignment", func(t *testing.T) {
		r := newRig(t)
		id := strconv.Itoa(int(must(r.client.Controller()).ID()))
		if r.producer(1, "topic.replicas-assignments[0]="+id, "topic.replicas-assignments[1[0]]="+id); r.partitions(r.topic) != 2 {
			t.Errorf("%d partitions, want 2", r.partitions(r.topic))
		}
	})
	t.Run("not when told not to", func(t *testing.T) {
		r := newRig(t, "auto-create-topics=false")
		_, err := r.binder.BindProducer(r.ctx, r.producerSpec(1))
		testkit.WantError(t, err, nil, r.topic, "auto-create-topics")
		if r.exists(r.topic) {
			t.Error("the topic was created")
		}
	})
	t.Run("too few partitions", func(t *testing.T) {
		r := newRig(t)
		r.createTopic(r.topic, 2)
		_, err := r.binder.BindProducer(r.ctx, r.producerSpec(4))
		testkit.WantError(t, err, sdk.ErrInvalid, "auto-add-partitions")
		spec := r.consumerSpec("auto-rebalance-enabled=false")
		spec.InstanceCount = 3
		_, err = r.binder.BindConsumer(r.ctx, spec)
		testkit.WantError(t, err, sdk.ErrInvalid, "auto-add-partitions")
	})
	t.Run("grows and alters", func(t *testing.T) {
		r := newRig(t, "auto-add-partitions=true", "auto-alter-topics=true")
		r.createTopic(r.topic, 2, "retention.ms=111111", "segment.ms=999999")
		if r.producer(4, "topic.properties[retention.ms]=222222"); r.partitions(r.topic) != 4 {
			t.Errorf("%d partitions, want 4", r.partitions(r.topic))
		}
		r.eventually("the setting changes", func() bool { return r.setting(r.topic, "retention.ms") == "222222" })
		if kept := r.setting(r.topic, "segment.ms"); kept != "999999" {
			t.Errorf("segment.ms became %s", kept)
		}
	})
	t.Run("refusals", func(t *testing.T) {
		r := newRig(t)
		_, err := r.binder.BindProducer(r.ctx, r.producerSpec(1, "topic.replication-factor=99"))
		testkit.WantError(t, err, sdk.ErrInvalid, "replication-factor")
		_, err = r.binder.BindProducer(r.ctx, r.producerSpec(1, "topic.properties[retention.millis]=1"))
		testkit.WantError(t, err, sdk.ErrInvalid, "retention.millis")
		_, err = r.binder.BindProducer(r.ctx, sdk.ProducerSpec{Destination: "no spaces"})
		testkit.WantError(t, err, sdk.ErrInvalid, "no spaces")
	})
}

func TestHeadersAreWrittenAsSpringDoes(t *testing.T) {
	r := newRig(t)
	spec := r.producerSpec(2)
	spec.Partitioned = true
	r.send(r.bindProducer(spec), sdk.Message{Partition: 1, ContentType: "application/json", Headers: headers(map[string]any{
		"a": "é", "b": `"quoted"`, "c": int32(3), "d": int64(4), "e": true, "f": 2.0, "g": []byte{0, 1},
		"h": time.Date(2024, 5, 6, 7, 8, 9, 123e6, time.UTC), "i": map[string]any{"k": []any{int64(1), "x"}},
		"id": "mine", "traceparent": "00-ab", "kafka_offset": 9, "deliveryAttempt": 2,
	})})
	record := r.read(r.topic, 1)[0]
	r.wantHeaders(record, map[string]string{
		"contentType": "application/json", "scst_partition": "1", "a": "é", "b": `"\"quoted\""`, "c": "3", "d": "4", "e": "true",
		"f": "2.0", "g": "\x00\x01", "h": `"2024-05-06T07:08:09.123Z"`, "i": `{"k":[1,"x"]}`, "streamhost_id": "mine", "traceparent": "00-ab",
		"spring_json_header_types": `{"contentType":"java.lang.String","scst_partition":"java.lang.Integer","a":"java.lang.String",` +
			`"b":"java.lang.String","c":"java.lang.Integer","d":"java.lang.Long","e":"java.lang.Boolean","f":"java.lang.Double",` +
			`"h":"java.util.Date","i#/k#/0":"java.lang.Long","i":"java.util.HashMap","streamhost_id":"java.lang.String"}`,
	})
	if record.Value != nil || record.Key != nil || time.Since(record.Timestamp).Abs() > time.Hour {
		t.Errorf("the tombstone has value %q, key %q and time %v", record.Value, record.Key, record.Timestamp)
	}
}

func TestHeaderModesAndPatterns(t *testing.T) {
	r := newRig(t, "headers=kept")
	message := sdk.Message{Payload: []byte("body"), ContentType: "text/plain", Headers: headers(map[string]any{"kept": 7, "Secret": []byte("s")})}
	for _, mode := range []sdk.HeaderMode{sdk.EmbeddedHeaders, sdk.NoHeaders} {
		spec := r.producerSpec(1)
		spec.HeaderMode = mode
		r.send(r.bindProducer(spec), message)
	}
	r.send(r.producer(1, "header-patterns=!sec*,!content*,*"), message)
	records := r.read(r.topic, 0)
	if want := "\xff\x02\x0bcontentType\x00\x00\x00\x0c\"text/plain\"\x04kept\x00\x00\x00\x017body"; string(records[0].Value) != want {
		t.Errorf("embedded as %q", records[0].Value)
	}
	r.wantHeaders(records[0], nil)
	r.wantHeaders(records[1], nil)
	r.wantHeaders(records[2], map[string]string{"kept": "7", "spring_json_header_types": `{"kept":"java.lang.Integer"}`})
}

func TestKeysLandWhereJavaPutsThem(t *testing.T) {
	const partitions = 7
	r := newRig(t)
	producer, in := r.producer(partitions), r.consumer()
	for key, murmur2 := range map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107} {
		r.send(producer, sdk.Message{Key: []byte(key)}, sdk.Message{Headers: headers(map[string]any{"kafka_messageKey": key})})
		for _, got := range in.take(2) {
			if want := int(murmur2&math.MaxInt32) % partitions; got.Partition != want || string(got.Key) != key || got.Headers.Len() > 0 {
				t.Errorf("key %q arrived as %q with %v on partition %d, want %d", key, got.Key, got.Headers, got.Partition, want)
			}
		}
	}
}

func TestRoutingHeaders(t *testing.T) {
	r := newRig(t)
	other := r.topic + "-other"
	r.createTopic(other, 1)
	with := func(name string, value any) sdk.Message {
		return sdk.Message{Key: []byte("258"), Headers: headers(map[string]any{name: value})}
	}
	producer := r.producer(3, "use-topic-header=true", "configuration[key.serializer]=org.apache.kafka.common.serialization.IntegerSerializer")
	outcomes := r.trySend(producer, with("kafka_partitionId", 2), with("kafka_topic", other),
		with("kafka_partitionId", 3), with("kafka_partitionId", "x"), with("kafka_topic", other+"-missing"), sdk.Message{Key: []byte("x")})
	r.ok(outcomes[0])
	r.ok(outcomes[1])
	for i, word := range []string{"no partition 3", "kafka_partitionId", "kafka_topic", "key.serializer"} {
		testkit.WantError(t, outcomes[2+i], sdk.ErrRefused, word)
	}
	for _, records := range [][]*sarama.ConsumerMessage{r.read(r.topic, 2), r.read(other, 0)} {
		if len(records) != 1 || !bytes.Equal(records[0].Key, []byte{0, 0, 1, 2}) {
			t.Errorf("got %v, want one record with the key 258", records)
		}
	}
}

func TestUnkeyedMessagesAreSpread(t *testing.T) {
	r := newRig(t)
	producer := r.producer(4)
	r.send(producer, numbered(0, 8)...)
	for _, message := range numbered(8, 12) {
		r.send(producer, message)
	}
	for partition := range int32(4) {
		if count := len(r.read(r.topic, partition)); count != 3 {
			t.Errorf("partition %d has %d records, want 3", partition, count)
		}
	}
}

func TestCompressionAndIdempotence(t *testing.T) {
	r := newRig(t)
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	for _, codec := range codecs {
		r.send(r.producer(1, "compression-type="+codec), sdk.Message{Payload: []byte(codec)})
	}
	r.consumer().expect(codecs...)
	request := &sarama.FetchRequest{Version: 11, MaxBytes: 1 << 20, SessionEpoch: -1}
	request.AddBlock(r.topic, 0, 0, 1<<20, -1)
	sets := must(must(r.client.Leader(r.topic, 0)).Fetch(request)).GetBlock(r.topic, 0).RecordsSet
	for i, codec := range codecs {
		if batch := sets[i].RecordBatch; batch.Codec.String() != codec || batch.ProducerID < 0 {
			t.Errorf("sent with %s, stored with %s by producer %d", codec, batch.Codec, batch.ProducerID)
		}
	}
}

func randomBytes(count int) []byte {
	data := make([]byte, count)
	_, _ = rand.Read(data)
	return data
}

func TestARefusalTouchesOnlyItsMessage(t *testing.T) {
	r := newRig(t)
	producer := r.producer(1, "topic.properties[max.message.bytes]=2000", "topic.properties[cleanup.policy]=compact",
		"configuration[max.request.size]=5000")
	messages := numbered(0, 400)
	for i := range messages {
		messages[i].Key = messages[i].Payload
	}
	messages[100].Payload, messages[150].Payload, messages[200].Key = randomBytes(3000), randomBytes(6000), nil
	var want []string
	for i, outcome := range r.trySend(producer, messages...) {
		switch i {
		case 100:
			testkit.WantError(t, outcome, sdk.ErrTooLarge, "max.message.bytes")
		case 150:
			testkit.WantError(t, outcome, sdk.ErrTooLarge, "max.request.size")
		case 200:
			testkit.WantError(t, outcome, sdk.ErrRefused, "key")
		default:
			r.ok(outcome)
			want = append(want, strconv.Itoa(i))
		}
	}
	r.consumer().expect(want...)
}

func TestADeletedTopicBreaksItsBindings(t *testing.T) {
	r := newRig(t)
	producer, in := r.producer(1), r.consumer()
	r.ok(r.admin.DeleteTopic(r.topic))
	_, err := in.Receive(r.ctx, window)
	testkit.WantError(t, err, nil, "no longer exists")
	testkit.WantError(t, r.trySend(producer, numbered(0, 1)...)[0], nil, "no longer exists")
	r.ok(in.close())
	r.send(r.producer(1), numbered(1, 2)...)
	r.consumer().expect("1")
}
