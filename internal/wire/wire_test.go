package wire

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// anyBytes is nil, empty, or of a length that takes one to three bytes to write.
var anyBytes = rapid.Custom(func(t *rapid.T) []byte {
	if size := rapid.SampledFrom([]int{-1, -1, 0, 0, 1, 5, 127, 128, 16384}).Draw(t, "size"); size >= 0 {
		return slices.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, size)
	}
	return nil
})

var anyDelivery = rapid.Custom(func(t *rapid.T) Delivery {
	text := func() string { return string(anyBytes.Draw(t, "text")) }
	number := func() int64 { return rapid.Int64().Draw(t, "number") }
	return Delivery{
		Message: Message{
			Payload: anyBytes.Draw(t, "payload"), Key: anyBytes.Draw(t, "key"), ContentType: text(), Headers: text(), Route: text(),
			Partition: rapid.IntRange(-1, 200).Draw(t, "partition"), Delay: time.Duration(number()), TTL: time.Duration(number()),
		},
		Token: uint64(number()), Source: text(), Reason: text(), Fault: text(), Offset: number(),
		Time:        rapid.SampledFrom([]time.Time{{}, time.Unix(0, number())}).Draw(t, "time"),
		Redelivered: number() > 0, Rounds: int(number()),
	}
})

func (m *Message) generated() *pb.Message {
	message := &pb.Message{
		Payload: m.Payload, Key: m.Key, ContentType: []byte(m.ContentType), Headers: []byte(m.Headers),
		Route: []byte(m.Route), DelayNanos: int64(m.Delay), TtlNanos: int64(m.TTL),
	}
	if m.Partition != noPartition {
		message.Partition = new(int64(m.Partition))
	}
	return message
}

func (d *Delivery) generated() *pb.Delivery {
	delivery := &pb.Delivery{
		Message: d.Message.generated(), Token: d.Token, Source: []byte(d.Source), Offset: d.Offset,
		Redelivered: d.Redelivered, Rounds: int64(d.Rounds), Reason: []byte(d.Reason), Fault: []byte(d.Fault),
	}
	if !d.Time.IsZero() {
		delivery.Time = &pb.Timestamp{Seconds: d.Time.Unix(), Nanos: int32(d.Time.Nanosecond())}
	}
	return delivery
}

func decodeBatch(encoded Batch) (*pb.Batch, error) {
	var messages []*pb.Message
	id, err := encoded.Decode(func(m *Message) { messages = append(messages, m.generated()) })
	return &pb.Batch{Id: id, Messages: messages}, err
}

func decodeDeliveries(encoded Deliveries) (*pb.Deliveries, error) {
	all := &pb.Deliveries{}
	return all, encoded.Decode(func(d *Delivery) error {
		all.Deliveries = append(all.Deliveries, d.generated())
		return nil
	})
}

func TestBatchesMatchTheGeneratedCode(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		sent, id := rapid.SliceOfN(anyDelivery, 1, 20).Draw(t, "messages"), rapid.Uint64().Draw(t, "id")
		frame, count := EncodeBatch(id, len(sent), func(i int, into *Message) { *into = sent[i].Message })
		want := &pb.Batch{Id: id}
		for _, d := range sent[:count] {
			want.Messages = append(want.Messages, d.Message.generated())
		}
		var request pb.ProduceRequest
		if err := proto.Unmarshal(*frame, &request); err != nil || !proto.Equal(request.GetBatch(), want) {
			t.Fatalf("protobuf reads %v, %v", &request, err)
		}
		batch, _ := frame.Batch()
		if got, err := decodeBatch(batch); err != nil || !proto.Equal(got, want) {
			t.Fatalf("decoded %v, %v", got, err)
		}
		buffers.Put((*[]byte)(frame))
	})
}

func TestDeliveriesMatchTheGeneratedCode(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		sent := rapid.SliceOfN(anyDelivery, 1, 20).Draw(t, "deliveries")
		frame, count := EncodeDeliveries(len(sent), func(i int, into *Delivery) { *into = sent[i] })
		want := &pb.Deliveries{}
		for _, d := range sent[:count] {
			want.Deliveries = append(want.Deliveries, d.generated())
		}
		var response pb.ConsumeResponse
		if err := proto.Unmarshal(*frame, &response); err != nil || !proto.Equal(response.GetDeliveries(), want) {
			t.Fatalf("protobuf reads %v, %v", &response, err)
		}
		deliveries, _ := frame.Deliveries()
		if got, err := decodeDeliveries(deliveries); err != nil || !proto.Equal(got, want) {
			t.Fatalf("decoded %v, %v", got, err)
		}
	})
}

func TestFramesAreSplitByBytes(t *testing.T) {
	for size, want := range map[int]int{frameBytes * 4: 1, frameBytes / 4: 4, 1: 100} {
		payload := make([]byte, size)
		_, sent := EncodeBatch(1, 100, func(_ int, into *Message) { into.Payload = payload })
		if _, delivered := EncodeDeliveries(100, func(_ int, into *Delivery) { into.Payload = payload }); sent != want || delivered != want {
			t.Errorf("messages of %d bytes: %d and %d in a frame, want %d", size, sent, delivered, want)
		}
	}
}

func TestAppendingToAPayloadLeavesItsNeighboursAlone(t *testing.T) {
	for _, size := range []int{0, 200, 20000} {
		frame, _ := EncodeBatch(1, 2, func(_ int, into *Message) { into.Payload = make([]byte, size) })
		batch, _ := frame.Batch()
		if _, err := batch.Decode(func(m *Message) {
			if cap(m.Payload) != size {
				t.Errorf("a payload of %d bytes has room for %d", size, cap(m.Payload))
			}
		}); err != nil {
			t.Fatal(err)
		}
	}
}

// FuzzDecode holds both decoders to what the generated code makes of any bytes.
func FuzzDecode(f *testing.F) {
	for seed := range 4 {
		d := anyDelivery.Filter(func(d Delivery) bool { return d.sizeAround(d.size()) < 1000 }).Example(seed)
		deliveries, _ := proto.Marshal(&pb.Deliveries{Deliveries: []*pb.Delivery{d.generated()}})
		batch, _ := proto.Marshal(&pb.Batch{Id: 1, Messages: []*pb.Message{d.Message.generated()}})
		f.Add(deliveries)
		f.Add(batch)
	}
	f.Add([]byte("\x0a\x0e\x2a\x02\x08\x01\x2a\x02\x10\x02\xfd\x01abcd"))
	f.Fuzz(func(t *testing.T, data []byte) {
		lenient := proto.UnmarshalOptions{DiscardUnknown: true}
		wantBatch, wantDeliveries := &pb.Batch{}, &pb.Deliveries{}
		batchErr, deliveriesErr := lenient.Unmarshal(data, wantBatch), lenient.Unmarshal(data, wantDeliveries)
		for _, message := range wantBatch.GetMessages() {
			settleMessage(message)
		}
		for _, d := range wantDeliveries.GetDeliveries() {
			settleDelivery(d)
		}
		if got, err := decodeBatch(data); (err == nil) != (batchErr == nil) || err == nil && !proto.Equal(got, wantBatch) {
			t.Errorf("got %v, %v; want %v, %v", got, err, wantBatch, batchErr)
		}
		got, err := decodeDeliveries(data)
		if (err == nil) != (deliveriesErr == nil) || err == nil && !proto.Equal(got, wantDeliveries) {
			t.Errorf("got %v, %v; want %v, %v", got, err, wantDeliveries, deliveriesErr)
		}
	})
}

// settleMessage and settleDelivery pick one of the spellings that mean the same.
func settleMessage(m *pb.Message) {
	if m.GetPartition() == noPartition {
		m.Partition = nil
	}
}

func settleDelivery(d *pb.Delivery) {
	if d.GetMessage() == nil {
		d.Message = &pb.Message{}
	}
	settleMessage(d.GetMessage())
	if stamp := d.GetTime(); stamp != nil {
		d.Time = (&Delivery{Time: time.Unix(stamp.GetSeconds(), int64(stamp.GetNanos()))}).generated().GetTime()
	}
}

func TestSendQueueSendsInOrderUpToTheLastFrame(t *testing.T) {
	out := NewSendQueue()
	go func() {
		for i := range 999 {
			out.Put(i)
		}
		out.PutLast(999)
		out.Put(-1)
	}()
	sent := 0
	err := out.Run(context.Background(), func(frame any) error {
		if frame != sent {
			t.Errorf("got frame %v, want %d", frame, sent)
		}
		sent++
		return nil
	})
	if err != nil || sent != 1000 {
		t.Errorf("sent %d frames, %v", sent, err)
	}
}
