package kafka_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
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
		r.bindConsumer(spec)
		if r.partitions(r.topic) != 6 {
			t.Errorf("%d partitions, want 6", r.partitions(r.topic))
		}
	})
	t.Run("by replica assignment", func(t *testing.T) {
		r := newRig(t)
		id := strconv.Itoa(int(must(r.client.Controller()).ID()))
		r.producer(1, "topic.replicas-assignments[0]="+id, "topic.replicas-assignments[1[0]]="+id)
		if r.partitions(r.topic) != 2 {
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
		r.producer(4, "topic.properties[retention.ms]=222222")
		if r.partitions(r.topic) != 4 {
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
		"f": "2.0", "g": "\x00\x01", "h": `"2024-05-06T07:08:09.123Z"`, "i": `{"k":[1,"x"]}`, "id": "mine", "traceparent": "00-ab",
		"spring_json_header_types": `{"contentType":"java.lang.String","scst_partition":"java.lang.Integer","a":"java.lang.String",` +
			`"b":"java.lang.String","c":"java.lang.Integer","d":"java.lang.Long","e":"java.lang.Boolean","f":"java.lang.Double",` +
			`"h":"java.util.Date","i#/k#/0":"java.lang.Long","i":"java.util.HashMap","id":"java.lang.String"}`,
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

func TestCopiedHeadersSteerNothingOnceTheRoutingHeadersAreLeftOut(t *testing.T) {
	r := newRig(t)
	copied := headers(map[string]any{
		"kafka_messageKey": "k", "kafka_partitionId": 9, "kafka_topic": "elsewhere", "kafka_timestamp": 1000, "scst_partition": 9, "h": "v",
	}).Without(func(name string) bool { return slices.Contains(kafka.Plugin.Spec.RoutingHeaders, name) })
	r.send(r.producer(1, "use-topic-header=true"), sdk.Message{Payload: []byte("a"), Headers: copied})
	stored := r.read(r.topic, 0)[0]
	if stored.Key != nil || stored.Timestamp.UnixMilli() == 1000 {
		t.Errorf("the record has the key %q and the time %v", stored.Key, stored.Timestamp)
	}
	r.wantHeaders(stored, map[string]string{"h": "v", "spring_json_header_types": `{"h":"java.lang.String"}`})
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
	batches := r.batches(0, 1<<20)
	for i, codec := range codecs {
		if batch := batches[i].RecordBatch; batch.Codec.String() != codec || batch.ProducerID < 0 {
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

func TestHeadersOfOtherClientsAndEarlierVersions(t *testing.T) {
	r := newRig(t)
	in := r.consumer()
	r.write(r.topic, 0, "<a/>", "Content-Type", "application/xml")
	r.write(r.topic, 0, "a", "contentType", "text/plain", "content-type", "application/xml")
	r.write(r.topic, 0, "a", "streamhost_id", "mine", "streamhost_timestamp", "7",
		"spring_json_header_types", `{"streamhost_id":"java.lang.String","streamhost_timestamp":"java.lang.Long"}`)
	got := in.take(3)
	for i, want := range []string{"application/xml", "text/plain", ""} {
		if got[i].ContentType != want {
			t.Errorf("record %d has the content type %q, want %q", i, got[i].ContentType, want)
		}
	}
	if want := map[string]any{"id": "mine", "timestamp": int64(7)}; !maps.Equal(got[2].Headers.Map(), want) {
		t.Errorf("got %v, want %v", got[2].Headers, want)
	}
}

func TestAHeaderSetsTheRecordsTime(t *testing.T) {
	r := newRig(t)
	at := func(value any) sdk.Message {
		return sdk.Message{Headers: headers(map[string]any{"kafka_timestamp": value})}
	}
	hour := time.Now().Truncate(time.Hour)
	outcomes := r.trySend(r.producer(1, "topic.properties[retention.ms]=-1"), at(hour.UnixMilli()), sdk.Message{}, at(hour.Add(-time.Hour)), at("0"), at("noon"), at(-1))
	r.ok(errors.Join(outcomes[:4]...))
	for _, outcome := range outcomes[4:] {
		testkit.WantError(t, outcome, sdk.ErrRefused, "kafka_timestamp")
	}
	got := r.consumer().take(4)
	for i, want := range map[int]time.Time{0: hour, 2: hour.Add(-time.Hour), 3: time.UnixMilli(0)} {
		if !got[i].Time.Equal(want) || got[i].Headers.Len() > 0 {
			t.Errorf("record %d has the time %v and %v, want %v and no headers", i, got[i].Time, got[i].Headers, want)
		}
	}
	if !got[1].Time.After(hour) {
		t.Errorf("a record without the header has the time %v", got[1].Time)
	}
}

func TestStandardSerializers(t *testing.T) {
	const standard = "org.apache.kafka.common.serialization."
	bind := func(r *rig, class string) (sdk.Producer, *input) {
		out, in := r.producerSpec(1, property("value.serializer", class+"Serializer")), r.consumerSpec(property("value.deserializer", class+"Deserializer"))
		out.NativeEncoding, in.NativeDecoding = true, true
		return r.bindProducer(out), r.bindConsumer(in)
	}
	for class, value := range map[string]struct{ text, stored string }{
		"Long": {"7", "\x00\x00\x00\x00\x00\x00\x00\x07"}, "Integer": {"-2", "\xff\xff\xff\xfe"}, "Short": {"258", "\x01\x02"},
		"Double": {"1.5", "\x3f\xf8\x00\x00\x00\x00\x00\x00"}, "Float": {"0.1", "\x3d\xcc\xcc\xcd"}, "Boolean": {"true", "\x01"}, "String": {"é", "é"},
	} {
		t.Run(class, func(t *testing.T) {
			r := newRig(t)
			producer, in := bind(r, standard+class)
			r.send(producer, sdk.Message{Payload: []byte(value.text), ContentType: "application/json"}, sdk.Message{})
			if records := r.read(r.topic, 0); string(records[0].Value) != value.stored || records[1].Value != nil {
				t.Errorf("stored %q and %q, want %q and null", records[0].Value, records[1].Value, value.stored)
			}
			in.expect(value.text, "")
		})
	}
	t.Run("bad values", func(t *testing.T) {
		r := newRig(t)
		producer, in := bind(r, standard+"Short")
		testkit.WantError(t, r.trySend(producer, sdk.Message{Payload: []byte("70000")})[0], sdk.ErrRefused, "value.serializer", "Short")
		r.write(r.topic, 0, "abc")
		got := in.take(1)
		if !strings.Contains(got[0].Fault, "value.deserializer") {
			t.Errorf("the fault is %q", got[0].Fault)
		}
		in.settle(sdk.Park, got...)
		if parked := r.read(r.dlq(), 0); string(parked[0].Value) != "abc" {
			t.Errorf("parked as %q", parked[0].Value)
		}
	})
	t.Run("others", func(t *testing.T) {
		const avro, own = "io.confluent.kafka.serializers.KafkaAvroSerializer", "com.example.StringDeserializer"
		r := newRig(t, property("value.serializer", avro), property("value.deserializer", own))
		out, in := r.producerSpec(1), r.consumerSpec()
		r.send(r.bindProducer(out), numbered(0, 1)...)
		out.NativeEncoding, in.NativeDecoding = true, true
		_, err := r.binder.BindProducer(r.ctx, out)
		testkit.WantError(t, err, sdk.ErrInvalid, avro)
		_, err = r.binder.BindConsumer(r.ctx, in)
		testkit.WantError(t, err, sdk.ErrInvalid, own)
	})
}
