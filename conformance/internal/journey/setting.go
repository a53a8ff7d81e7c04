package journey

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/sdk"
)

// reading is the kind of consumers that a subscription has.
type reading int

const (
	// alone is one member that is not partitioned.
	alone reading = iota
	// instances have a partition each, unless the binder rebalances.
	instances
	// following are instances whose partitions follow a roster.
	following
	// pair is two members, in different processes if the binder allows.
	pair
	anonymous
)

// Setting is one way to bind a destination.
type Setting struct {
	Name    string
	needs   []rig.Need
	reading reading
	// partitioned holds where the binder has partitions.
	partitioned bool
	// required has the producer create the groups.
	required        bool
	allowUnroutable bool
	transactional   bool
	// delays holds where the binder has them.
	delays      bool
	mode        sdk.HeaderMode
	concurrency int
	// large is the size of the largest payload.
	large int
}

// There are few delays, since a broker may need queues for each.
const (
	brief   = 170 * time.Millisecond
	shortly = 1290 * time.Millisecond
	never   = 10 * (1<<17 + 1) * time.Millisecond
)

var settings = []Setting{
	{Name: "plain", required: true, delays: true, large: 140 << 10},
	{Name: "partitioned", needs: []rig.Need{rig.Partitions}, reading: instances, partitioned: true, required: true, delays: true, large: 70 << 10},
	{Name: "one reader of all partitions", partitioned: true, allowUnroutable: true, concurrency: 8},
	{Name: "two members", reading: pair, required: true, concurrency: 2},
	{Name: "anonymous", reading: anonymous, delays: true, large: 70 << 10},
	{Name: "anonymous, of all partitions", needs: []rig.Need{rig.Partitions}, reading: anonymous, partitioned: true},
	{Name: "following a roster", needs: []rig.Need{rig.Capability("Rosters")}, reading: following, partitioned: true, required: true},
	{Name: "transactional", needs: []rig.Need{rig.Transactions}, reading: instances, partitioned: true, required: true, transactional: true, delays: true, large: 70 << 10},
	{Name: "embedded headers", needs: []rig.Need{rig.HeaderModes}, reading: instances, partitioned: true, required: true, delays: true, mode: sdk.EmbeddedHeaders},
	{Name: "no headers", needs: []rig.Need{rig.HeaderModes}, required: true, mode: sdk.NoHeaders},
}

// Settings lists those that the binder has.
func Settings(p *probe.Probe) []Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s Setting) bool {
		return slices.ContainsFunc(s.needs, func(n rig.Need) bool { return !n.Met(p.Rig) })
	})
}

// Producing binds a producer in this way.
func (s Setting) Producing(o *probe.Producer) {
	o.Spec.AllowUnroutable, o.Spec.HeaderMode = s.allowUnroutable, s.mode
	if s.partitioned {
		probe.PartitionedIfAble(3)(o)
	} else if s.reading == pair {
		o.Spec.PartitionCount = sample.AtMost(2, o.Process.Spec.Limits.Partitions)
	}
}

// Consuming binds a member that reads what such a producer sends.
func (s Setting) Consuming(m *probe.Member) {
	m.Spec.HeaderMode, m.Spec.Concurrency = s.mode, max(1, s.concurrency)
}

// Shapes makes a message of each shape that every binder carries in this setting.
func (s Setting) Shapes(p *probe.Probe, out *probe.Producer) []sdk.Message {
	limits := p.Rig.Spec.Limits
	var messages []sdk.Message
	add := func(size int, headers map[string]any, change func(*sdk.Message)) {
		m := out.Padded(1, size)[0]
		m.Headers = sample.HeadersOf(headers)
		change(&m)
		messages = append(messages, m)
	}
	own := func() map[string]any {
		return map[string]any{fmt.Sprint(probe.OwnHeader, len(messages)): "é \"here\""}
	}
	add(0, nil, func(m *sdk.Message) { m.ContentType = "" })
	add(100, own(), func(m *sdk.Message) { m.Key, m.ContentType = []byte("customer-7"), "application/json" })
	add(sample.AtMost(max(s.large, 5000), limits.MessageBytes/2), nil, func(*sdk.Message) {})
	add(0, map[string]any{"long": strings.Repeat("é0", 1400), "Empty": "", "x-tenant": " north\n", "_private": "1"}, func(m *sdk.Message) {
		m.Key, m.ContentType = sample.Noise(sample.AtMost(1<<10, limits.KeyBytes)), `Text/Plain; Charset="UTF-8"`
	})
	many := map[string]any{}
	for i := range sample.AtMost(70, limits.Headers/2) {
		many[fmt.Sprint("Header.", i)] = fmt.Sprint(i)
	}
	add(0, many, func(m *sdk.Message) { m.Key = []byte{} })
	add(0, own(), func(m *sdk.Message) { m.SetID("the same for many") })
	if p.Caps.Expiry {
		add(0, own(), func(m *sdk.Message) { m.Key, m.TTL = []byte("customer-7"), time.Hour })
	}
	if s.mode == sdk.NativeHeaders { // These need a header for their numbers, or for their types.
		for _, m := range []sdk.Message{
			{Key: []byte("customer-7")}, {Payload: []byte{}}, {Payload: []byte("twin"), Key: []byte("twin")},
			{Payload: sample.EveryByte(), Key: sample.EveryByte()[128:], ContentType: "application/octet-stream"},
			sample.WithHeaders(map[string]any{"bytes": sample.EveryByte()[120:140], "int32": int32(7), "int64": int64(7), "none": []byte{}}),
			sample.WithHeaders(map[string]any{"huge": int64(1<<53 + 1), "float": 2.0, "no": false, "digits": "007"}),
		} {
			messages = append(messages, out.Label(m))
		}
	}
	return parkable(p, messages)
}

// parkable leaves out the messages that a binder's limits give no room for what the host adds to a parked copy.
func parkable(p *probe.Probe, messages []sdk.Message) []sdk.Message {
	added := sample.HeadersOf(map[string]any{"1": make([]byte, 500), "2": "", "3": "", "4": "", "5": ""})
	return slices.DeleteFunc(messages, func(m sdk.Message) bool {
		m.Headers = m.Headers.With(added)
		return p.Rig.Spec.Limits.CheckMessage(&m) != nil
	})
}

// Kinds is Shapes, and two more with a brief delay if the binder has delays.
func (s Setting) Kinds(p *probe.Probe, out *probe.Producer) []sdk.Message {
	messages, delayed := s.Shapes(p, out), s.delayed(p, out, brief)
	return append(messages, delayed[:min(2, len(delayed))]...)
}

// delayed makes a message of each shape with a delay, if the binder has delays.
func (s Setting) delayed(p *probe.Probe, out *probe.Producer, delay time.Duration) []sdk.Message {
	if !p.Caps.Delay || !s.delays {
		return nil
	}
	messages := s.Shapes(p, out)
	for i := range messages {
		messages[i].Delay, messages[i].TTL = delay, 0
	}
	return messages
}

// refusable makes messages that a binder carries unchanged, or not at all.
func (s Setting) refusable(p *probe.Probe, out *probe.Producer) (messages []sdk.Message) {
	if s.mode != sdk.NativeHeaders || s.transactional {
		return nil
	}
	for _, headers := range []map[string]any{
		{"reason": "mine", "rounds": int32(9), "x-reason": "mine", "x-retry-count": int32(9)},
		{"time": time.Date(2024, 2, 29, 12, 30, 15, 0, time.UTC), "null": nil, "list": []any{"one", int32(2)}, "map": map[string]any{"a": int64(1)}},
	} {
		messages = append(messages, out.Label(sample.WithHeaders(headers)))
	}
	return parkable(p, messages)
}
