package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

// peer reaches sarama's codec, which only its connections use.
type peer struct {
	*sarama.Broker
	near, far net.Conn
}

func (p *peer) Dial(_, _ string) (net.Conn, error) { return p.near, nil }

func newPeer(t *testing.T) *peer {
	p, config := &peer{Broker: sarama.NewBroker("peer")}, sarama.NewConfig()
	p.near, p.far = net.Pipe()
	config.Version, config.ApiVersionsRequest, config.ClientID = sarama.MaxVersion, false, "c"
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, p
	if err := p.Open(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func (p *peer) request() []byte {
	var size int32
	_ = binary.Read(p.far, binary.BigEndian, &size)
	request := make([]byte, size)
	_, _ = io.ReadFull(p.far, request)
	return request
}

func (p *peer) encode(batch *sarama.RecordBatch) []byte {
	request := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.NoResponse}
	request.AddBatch("t", 0, batch)
	go func() { _, _ = p.Produce(request) }()
	const before = 11 + 8 + 7 + 12 // the header, the preamble, the topic and the partition
	return p.request()[before:]
}

func (p *peer) decode(batch []byte) (*sarama.RecordBatch, error) {
	go func() {
		answer := AppendFields(nil, p.request()[4:8], int32(0), int32(1), "t", int32(1), int32(0), int16(0), [2]int64{}, int32(0), int32(len(batch)), batch)
		_, _ = p.far.Write(AppendFields(nil, int32(len(answer)), answer))
	}()
	response, err := p.Fetch(&sarama.FetchRequest{Version: 4})
	if err != nil {
		return nil, err
	}
	return response.GetBlock("t", 0).RecordsSet[0].RecordBatch, nil
}

// plain is a record in neither codec's form.
type plain struct {
	Key, Value []byte
	Headers    []Header
	TimeDelta  int64
}

var someBytes = rapid.OneOf(rapid.Just([]byte(nil)), rapid.SliceOfN(rapid.Byte(), 0, 70), rapid.Custom(func(t *rapid.T) []byte {
	return bytes.Repeat([]byte("lorem"), rapid.SampledFrom([]int{13, 1638, 1639, 30_000}).Draw(t, "times"))
}))

var somePlain = rapid.Custom(func(t *rapid.T) (p plain) {
	p.Key, p.Value, p.TimeDelta = someBytes.Draw(t, "key"), someBytes.Draw(t, "value"), rapid.Int64Range(-1<<40, 1<<40).Draw(t, "time")
	for range rapid.SampledFrom([]int{0, 1, 2, 3, 64}).Draw(t, "headers") {
		p.Headers = append(p.Headers, Header{rapid.SliceOfN(rapid.Byte(), 0, 9).Draw(t, "name"), rapid.SampledFrom([][]byte{nil, {}, p.Key[:min(99, len(p.Key))]}).Draw(t, "text")})
	}
	return p
})

func TestBatchesAreAsSaramaHasThem(t *testing.T) {
	p := newPeer(t)
	testkit.Property(t, func(t *rapid.T) {
		records := rapid.SliceOfN(somePlain, 1, 5).Draw(t, "records")
		head := Batch{
			Attributes: Attributes(rapid.IntRange(0, 4).Draw(t, "codec")) | rapid.SampledFrom([]Attributes{0, Transactional}).Draw(t, "flags"),
			FirstTime:  rapid.Int64Range(0, 1<<42).Draw(t, "first"), MaxTime: rapid.Int64Range(0, 1<<42).Draw(t, "max"),
			ProducerID: rapid.Int64().Draw(t, "id"), ProducerEpoch: rapid.Int16().Draw(t, "epoch"), FirstSequence: rapid.Int32().Draw(t, "sequence"),
			Count: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
		}
		ours, theirs := writeOurs(t, head, records), p.encode(forSarama(head, records))
		if head.Attributes.Codec() == sarama.CompressionNone && !bytes.Equal(ours, theirs) {
			t.Fatalf("wrote %x\nwant  %x", ours, theirs)
		}
		if gotHead, got := readOurs(t, theirs); gotHead != head || !reflect.DeepEqual(got, records) {
			t.Fatalf("read %+v with %+v", gotHead, got)
		}
		decoded, err := p.decode(ours)
		if err != nil {
			t.Fatal(err)
		}
		if got := fromSarama(decoded); !reflect.DeepEqual(got, records) {
			t.Fatalf("sarama read %+v", got)
		}
	})
}

func writeOurs(t *rapid.T, head Batch, records []plain) []byte {
	const before = "an earlier batch"
	return AppendBatch([]byte(before), &head, func(data []byte) []byte {
		for i, p := range records {
			r, start := Record{Key: p.Key, Value: p.Value}, len(data)
			if p.Headers != nil {
				r.Headers = AppendHeaders(nil, p.Headers)
			}
			data = AppendRecord(data, &r, p.TimeDelta, int64(i))
			if len(data)-start > r.Size() || p.Headers != nil && len(r.Headers) != HeadersSize(p.Headers) {
				t.Fatalf("record %d was measured wrongly", i)
			}
		}
		return data
	})[len(before):]
}

func readOurs(t *rapid.T, batch []byte) (head Batch, records []plain) {
	r := Reader{Rest: batch[checksumEnd-4:]}
	head, ok := ReadBatch(&r)
	data, err := Expand(head.Attributes.Codec(), r.Rest)
	if !ok || err != nil {
		t.Fatal(ok, err)
	}
	for len(data) > 0 {
		stored, offset, rest := CutRecord(data)
		if stored == nil || offset != int64(len(records)) {
			t.Fatalf("record %d is %x, at %d", len(records), stored, offset)
		}
		// The length before it still fits, and so the fault is in its fields.
		if cut, _, _ := CutRecord(appendBytes(nil, stored[:len(stored)-1])); cut != nil {
			t.Fatalf("record %d was taken without its last byte", offset)
		}
		content := stored.Content()
		records, data = append(records, plain{content.Key, content.Value, slices.Collect(content.Headers.All()), stored.TimeDelta()}), rest
	}
	return head, records
}

func forSarama(head Batch, records []plain) *sarama.RecordBatch {
	batch := &sarama.RecordBatch{
		Version: 2, PartitionLeaderEpoch: -1, Codec: head.Attributes.Codec(), CompressionLevel: sarama.CompressionLevelDefault,
		IsTransactional: head.Attributes&Transactional != 0, LastOffsetDelta: head.LastOffsetDelta,
		FirstTimestamp: time.UnixMilli(head.FirstTime), MaxTimestamp: time.UnixMilli(head.MaxTime),
		ProducerID: head.ProducerID, ProducerEpoch: head.ProducerEpoch, FirstSequence: head.FirstSequence,
	}
	for i, p := range records {
		r := &sarama.Record{Key: p.Key, Value: p.Value, OffsetDelta: int64(i), TimestampDelta: time.Duration(p.TimeDelta) * time.Millisecond}
		for _, header := range p.Headers {
			r.Headers = append(r.Headers, &sarama.RecordHeader{Key: header.Key, Value: header.Value})
		}
		batch.Records = append(batch.Records, r)
	}
	return batch
}

func fromSarama(batch *sarama.RecordBatch) (records []plain) {
	for _, r := range batch.Records {
		p := plain{Key: r.Key, Value: r.Value, TimeDelta: r.TimestampDelta.Milliseconds()}
		for _, header := range r.Headers {
			p.Headers = append(p.Headers, Header{header.Key, header.Value})
		}
		records = append(records, p)
	}
	return records
}
