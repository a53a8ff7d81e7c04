package edges

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// ownWords are what a binder might call the headers in which it keeps a message's other parts.
var ownWords = []string{
	"key", "id", "message-id", "type", "content-type", "content-encoding", "partition", "payload", "body", "data", "headers", "null", "null-payload", "empty",
	"ttl", "expires", "delay", "time", "timestamp", "offset", "seq", "group", "destination", "reason", "rounds", "attempts", "redelivered",
	"deliveries", "delivery-count", "retry-count", "error", "source", "route",
}

var contentCases = []probe.Case{
	{
		ID: "content/payload-sizes", Rule: "3.1",
		Cause: "A length is off by one, or overflows, where a payload fills a frame or a field.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			sizes := []int{1, 2, 3, 1000, 10_000, 100_000, 250_000}
			for size := 128; size <= 256<<10; size *= 2 {
				sizes = append(sizes, size-1, size, min(size+1, 256<<10))
			}
			var ids []string
			for _, size := range sizes {
				for _, payload := range [][]byte{sample.Noise(size), make([]byte, size)} {
					if message := out.Label(sdk.Message{Payload: payload}); p.Rig.Spec.Limits.CheckMessage(&message) == nil {
						ids = append(ids, out.Put(message)...)
					}
				}
			}
			m.GetsOnly(out, ids...)
		},
	},
	{
		ID: "content/lookalikes", Rule: "3.1",
		Cause: "A payload or key that looks compressed, encoded or null is taken to be so, or text is decoded and written again.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			var packed bytes.Buffer
			writer := gzip.NewWriter(&packed)
			_, _ = writer.Write([]byte("inside")) // A buffer takes all.
			_ = writer.Close()
			messages := []sdk.Message{{Payload: packed.Bytes(), ContentType: "application/gzip"}, {Payload: packed.Bytes()}}
			for _, text := range []string{
				"null", "nil", "<nil>", "NULL", "-", "\x00", "\x00\x00\x00\x00", "end\x00", "\xff", "\ufeffmark", " ", "\n", "\"\"", "{}", "007", "aGVsbG8=", "base64:aGk=", "%41+%", `\n\`, "a,b;c=d|e:f",
			} {
				messages = append(messages, sdk.Message{Payload: []byte(text), Key: []byte(text)})
			}
			for _, contentType := range []string{"text/plain", "text/csv;charset=UTF-8", "application/json", "application/xml"} {
				messages = append(messages, sdk.Message{Payload: []byte("\ufeff \"e\u0301\"\r\n"), ContentType: contentType})
			}
			p.Carries(append(messages, sdk.Message{Payload: []byte("{ \"b\":1.0, \"a\":\"\\u00e9\" }\n"), ContentType: "application/json"},
				sdk.Message{Payload: []byte("caf\xe9"), ContentType: "text/plain"})...)
		},
	},
	{
		ID: "content/large-parts", Rule: "3.5",
		Cause: "A key, content type or header past the broker's limit is cut, or breaks the connection.",
		Fits:  verdict.Changed | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			var messages []sdk.Message
			for _, size := range []int{255, 256, 257, 1025, 4097, 32 << 10, 64<<10 - 1, 64 << 10, 70_000} {
				text := stretch("", "é0", size)
				messages = append(messages, sdk.Message{Payload: []byte("key"), Key: sample.Noise(size)},
					sdk.Message{Payload: []byte("type"), ContentType: stretch("text/plain;a=", "b", size)},
					sample.WithHeaders(map[string]any{"text": text}), sample.WithHeaders(map[string]any{"bytes": sample.Noise(size)}),
					sample.WithHeaders(map[string]any{stretch("", "n", size): "name"}))
			}
			for _, count := range []int{128, 256, 257, 1100} {
				messages = append(messages, sample.WithHeaders(numberedHeaders(count)))
			}
			p.CarriesOrRefuses(messages...)
		},
	},
	{
		ID: "content/long-key", Rule: "3.2",
		Cause: "The key travels in a short field of the broker's.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			p.Carries(sdk.Message{Payload: []byte("keyed"), Key: sample.Noise(1 << 10)}, sdk.Message{Key: []byte("null payload")})
		},
	},
	{
		ID: "content/content-types", Rule: "3.3",
		Cause: "The content type is parsed and written again, or stays from an earlier message.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			types := []string{`Text/Plain; Charset="UTF-8"; b=1;a=2`, "application/json", "", "avro", "application/*+avro", "", "application/octet-stream", stretch("a/b;c=", "d", 200)}
			messages := out.Numbered(len(types))
			for i := range messages {
				messages[i].ContentType = types[i]
			}
			got := g.Join().Gets(out.Put(messages...)...)
			if got[2].ContentType != got[5].ContentType {
				p.Failf("two messages without a content type came with %q and %q", got[2].ContentType, got[5].ContentType)
			}
		},
	},
	{
		ID: "content/header-values", Rule: "3.4",
		Cause: "Numbers pass through a narrower type or rounded text, or a value is taken for the mark of another type.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			var messages []sdk.Message
			for _, value := range []any{
				int32(math.MinInt32), int32(math.MaxInt32), int32(0), int64(0), int64(math.MinInt64), int64(1<<53 + 1), int64(-1), int64(1 << 31),
				0.0, math.Pi, -1e300, math.SmallestNonzeroFloat64, 1e21, []byte{}, []byte{0}, "nul\x00inside", "a=b;c,d:e", `back\slash\n`, "%41+", "null", "1.0", "-7",
				"i:7", "s:text", "b:AA==", `{"a":1}`, "[1]", "2024-02-29T12:30:15Z", "aGVsbG8=", "\t", "<&>\u2028",
			} {
				messages = append(messages, sample.WithHeaders(map[string]any{"value": value}))
			}
			p.Carries(messages...)
		},
	},
	{
		ID: "content/odd-headers", Rule: "3.5",
		Cause: "A value that the broker's format lacks is replaced, or a name is rewritten.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			var deep any = "bottom"
			for range 10 {
				deep = map[string]any{"in": []any{deep}}
			}
			var messages []sdk.Message
			for _, value := range []any{
				math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), []any{}, map[string]any{}, deep,
				[]any{nil, int64(1), int32(1), 1.0, []byte{1}}, map[string]any{"a.b": int64(1), "A.b": []byte{}},
				time.Unix(0, 0).UTC(), time.Date(1960, 1, 2, 3, 4, 5, 0, time.UTC), time.Date(2200, 1, 2, 3, 4, 5, 0, time.UTC),
			} {
				messages = append(messages, sample.WithHeaders(map[string]any{"value": value}))
			}
			for _, name := range []string{"a=b", "a\nb", " a", "a\x00", "a%20b", "a,b", "a/b", `"a"`, "$a", "@a", "7"} {
				messages = append(messages, sample.WithHeaders(map[string]any{name: "odd name"}))
			}
			p.CarriesOrRefuses(append(messages, sample.WithHeaders(map[string]any{"a-b": "1", "a_b": "2", "a.b": "3"}))...)
		},
	},
	{
		ID: "content/own-header-names", Rule: "3.7",
		Cause: "The binder keeps a key, a null or its own notes in headers, and does not escape a user's header of that name.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			spec := p.Rig.Spec
			var messages []sdk.Message
			for _, prefix := range []string{"", "x-", "_", "__", "sh-", "streamhost-", "x-streamhost-", spec.Name + "-", spec.Name + "_", "x-" + spec.Name + "-"} {
				for _, word := range ownWords {
					name := prefix + word
					if _, reserved := spec.MetadataHeaders[name]; reserved || slices.Contains(spec.RoutingHeaders, name) {
						continue
					}
					message := sample.WithHeaders(map[string]any{name: "1"})
					message.ContentType = "text/plain"
					if len(messages)%2 == 0 {
						message.Key = []byte("customer-7")
					}
					messages = append(messages, message)
				}
			}
			carriesAtOnce(p, messages)
		},
	},
	{
		ID: "content/forwarded", Rule: "3.7",
		Cause: "A header that the binder added to a delivery is obeyed when another message is sent with it.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, sent := g.Join(), out.Specimens()
			var messages []sdk.Message
			for i, d := range m.Gets(out.Put(sent...)...) {
				added := d.Headers.Without(func(name string) bool {
					_, own := sent[i].Headers.Get(name)
					return own || slices.Contains(p.Rig.Spec.RoutingHeaders, name)
				})
				messages = append(messages, sdk.Message{Payload: []byte("forwarded"), Headers: added})
			}
			carriesAtOnce(p, messages)
		},
	},
	{
		ID: "content/mixed-batch", Rule: "3.4",
		Cause: "A part of one message stays for the next of its batch, or only the first message's parts are used.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := slices.Concat(out.Specimens(), out.Numbered(2), out.Specimens(), out.Numbered(1))
			for i := range messages {
				messages[i].Partition = 7 - i // It means nothing to this producer.
				if p.Caps.Expiry && i%3 == 0 {
					messages[i].TTL = time.Hour
				}
			}
			ids := out.Put(messages...)
			for i, d := range g.Join().GetsOnly(out, ids...) {
				for _, name := range []string{"tenant", "int32", "Empty"} {
					_, sent := messages[i].Headers.Get(name)
					if _, came := d.Headers.Get(name); came && !sent {
						p.Failf("%s came with the header %q of another message", d.ID, name)
					}
				}
			}
			g.InOrder()
		},
	},
	{
		ID: "content/same-key", Rule: "2.1",
		Cause: "The broker keeps the last message of each key, or drops repeats by an id in the headers.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			messages := append(out.Numbered(4), out.Label(sdk.Message{}))
			for i := range messages {
				messages[i].Key = []byte("customer-7")
				messages[i].Headers = messages[i].Headers.With(sample.HeadersOf(map[string]any{"id": "7", "message-id": "7", "streamhost_message_id": "7"}))
			}
			ids := slices.Concat(out.Put(messages[:2]...), out.Again().Put(messages[2:]...))
			g.Join().GetsOnly(out, ids...)
		},
	},
	{
		ID: "content/redelivered", Rule: "6.3",
		Cause: "A message that comes again is built afresh, and loses a null, a type or a part.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, ids := g.Join(), out.Put(out.Specimens()...)
			m.Settle(sdk.Release, m.Gets(ids...)...)
			m.Gets(slices.Concat(ids, ids)...)
			m.Successor().Gets(ids...)
		},
	},
	{
		ID: "content/parked", Rule: "8.3",
		Cause: "The parked or replayed copy is built afresh, and loses a null, a type or a part.",
		Fits:  verdict.Changed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m, ids := g.Join(), out.Put(out.Specimens()...)
			m.WithReturns()
			m.Park(m.Gets(ids...)...)
			g.Replay(sdk.Return, ids...)
			for _, d := range g.Gets(slices.Concat(ids, ids)...)[len(ids):] {
				d.Member.Park(d)
			}
			g.Replay(sdk.Replay, ids...)
			g.Gets(slices.Concat(ids, ids, ids)...)
		},
	},
	{
		ID: "content/delayed", Rule: "9.4", Needs: []rig.Need{rig.Delays},
		Cause: "A delayed message is built afresh when it is due, and loses a part, its partition or a group; or only so many are kept.",
		Fits:  verdict.Misplaced,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			groups := []*probe.Group{d.Group("a"), d.Group("b")}
			out := d.Producer(probe.Requiring(groups...), func(o *probe.Producer) {
				if !p.Caps.NoPartitions {
					probe.Partitioned(3)(o)
				}
			})
			came := map[string]time.Time{}
			groups[0].Observe = func(d *probe.Delivery) { came[d.ID] = time.Now() }
			readers(groups[0], out)
			groups[0].AckAll()
			messages := append(out.Specimens(), out.Numbered(p.Size(150, 1100, 5200))...)
			for i := range messages {
				messages[i].Delay = []time.Duration{2900, 400, 0, 1900, 400, 400}[i%6] * time.Millisecond
			}
			sent := time.Now()
			ids := out.Put(messages...)
			out.Close()
			groups[0].Gets(ids...)
			waited := probe.Read(p, func() map[string]time.Time { return maps.Clone(came) })
			for i, id := range ids {
				if took := waited[id].Sub(sent); took < messages[i].Delay-100*time.Millisecond {
					p.Failf("in a batch of mixed delays, one of %v came after %v", messages[i].Delay, took)
				}
			}
			readers(groups[1], out.Again())
			groups[1].AckAll()
			groups[1].Gets(ids...)
		},
	},
	{
		ID: "content/short-lives", Rule: "9.5", Needs: []rig.Need{rig.Expires},
		Cause: "A time to live is rounded down to seconds, so that it is shorter or none, or applies to some groups only.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			early, late := d.Group("a"), d.Group("b")
			out := d.Producer(probe.Requiring(early, late))
			messages := out.Numbered(4)
			messages[0].TTL, messages[1].TTL, messages[2].TTL = time.Hour, 300*time.Millisecond, 1950*time.Millisecond
			sent := time.Now()
			ids := out.Put(messages...)
			p.Pause(1200 * time.Millisecond)
			m := early.Join()
			m.Gets(ids[3])
			// On a busy machine it may have expired by now, which proves nothing.
			if time.Since(sent) < 1800*time.Millisecond && !p.Caps.Unordered {
				m.HasOnly(ids[0], ids[2], ids[3])
			}
			p.Pause(1900 * time.Millisecond)
			late.Join().GetsOnly(out, ids[0], ids[3])
		},
	},
	{
		ID: "content/oversize", Rule: "2.6",
		Cause: "Only the payload counts towards the limit, sizes just past it get through, or a refusal shifts the outcomes of its batch.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			var due []string
			for _, size := range []int{256<<10 + 1, 512 << 10, 1_000_000, 1<<20 - 100, 1 << 20, 1<<20 + 1, 2<<20 + 1} {
				messages := slices.Concat(out.Numbered(1), out.Numbered(140), out.Numbered(1), out.Numbered(2))
				large := []int{0, 141, 143}
				for _, i := range large {
					sample.Pad(&messages[i], size)
				}
				messages[141].Headers = sample.HeadersOf(map[string]any{"bulk": sample.Noise(2000)})
				f := out.Post(messages...)
				for i, outcome := range p.Outcomes(f) {
					if outcome != nil && (!slices.Contains(large, i) || !errors.Is(outcome, sdk.ErrTooLarge)) {
						p.Failf("in a batch with messages of %d bytes, %s was %s", size, sample.Describe(messages[i].Payload), sample.Fate(outcome))
					}
				}
				confirmed, _ := p.Sift(f)
				due = append(due, confirmed...)
			}
			m.GetsOnly(out, due...)
			m.InOrder()
		},
	},
}

// carriesAtOnce is CarriesOrRefuses, in one batch.
func carriesAtOnce(p *probe.Probe, messages []sdk.Message) {
	out, g := p.Pipe()
	m := g.Join(probe.Window(len(messages) + 8))
	m.WithReturns()
	for i := range messages {
		messages[i].Payload = out.Numbered(1)[0].Payload
	}
	f := out.Post(messages...)
	for i, outcome := range p.Outcomes(f) {
		if outcome != nil && !errors.Is(outcome, sdk.ErrRefused) {
			p.Failf("the message with the headers %.60s was %s", messages[i].Headers, sample.Fate(outcome))
		}
	}
	confirmed, _ := p.Sift(f)
	// A binder writes most headers of its own when a message comes again.
	m.Settle(sdk.Release, m.GetsOnly(out, confirmed...)...)
	m.Park(m.Gets(slices.Repeat(confirmed, 2)...)[len(confirmed):]...)
	g.Replay(sdk.Return, confirmed...)
	g.AckAll()
	g.Gets(slices.Repeat(confirmed, 3)...)
}

func numberedHeaders(count int) map[string]any {
	headers := map[string]any{}
	for i := range count {
		headers[fmt.Sprint("h", i)] = strconv.Itoa(i)
	}
	return headers
}
