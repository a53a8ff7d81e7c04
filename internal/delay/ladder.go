// Package delay holds messages back on a binder that cannot, using plain producers and consumers.
//
// A message waits in a ladder of destinations, each with one fixed wait, so each is in order of
// when its messages leave, and only its head needs to be read. A message takes the longest rung
// that fits what is left of its delay, until nothing is left.
package delay

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Rung is one waiting destination.
type Rung struct {
	Name string
	wait time.Duration
}

// Rungs never change, so that no change of settings leaves messages in one that nobody reads.
var Rungs = []Rung{
	{"500ms", 500 * time.Millisecond}, {"2s", 2 * time.Second}, {"10s", 10 * time.Second},
	{"1m", time.Minute}, {"10m", 10 * time.Minute}, {"1h", time.Hour}, {"12h", 12 * time.Hour},
}

// Used names the destination whose messages, which are never acked, say that a group's
// ladder has been used. A host with no retry-delays reads the ladder only once it finds one.
const Used = "used"

// Moving is the [sdk.Message.Delay] of a message that was read from a rung, whose headers say how long it has left.
const Moving time.Duration = -1

// slack is how far a wait may differ from its rung's. It saves most messages a last, short rung.
const slack = 250 * time.Millisecond

// The headers of a waiting message. They are a stored format.
const (
	// dueHeader is when it is delivered, and untilHeader when it leaves its rung, in Unix milliseconds.
	dueHeader   = "streamhost_wait_due"
	untilHeader = "streamhost_wait_until"
	// sinceHeader is when it began to wait.
	sinceHeader = "streamhost_wait_since"
	// ownHeader has its own headers, packed, so that no broker acts on them before then.
	ownHeader    = "streamhost_wait_headers"
	targetHeader = "streamhost_wait_target"
)

// target is how the sender would have written a message. Whoever moves it may have other settings.
type target struct {
	// Partitions is 0 unless the output is partitioned.
	Partitions     int            `json:"partitions,omitzero"`
	Partition      int            `json:"partition,omitzero"`
	HeaderMode     sdk.HeaderMode `json:"headerMode,omitzero"`
	NativeEncoding bool           `json:"nativeEncoding,omitzero"`
	Route          string         `json:"route,omitzero"`
	TTL            time.Duration  `json:"ttl,omitzero"`
}

// plainTarget is that of most messages, and spares them the work of JSON.
const plainTarget = "{}"

func (t target) text() string {
	if t == (target{}) {
		return plainTarget
	}
	text, _ := json.Marshal(t) // it has only numbers and text
	return string(text)
}

func readTarget(text string) (target, error) {
	if text == plainTarget {
		return target{}, nil
	}
	var t target
	err := json.Unmarshal([]byte(text), &t)
	return t, err
}

// builders spares each message the growing of one.
var builders = sync.Pool{New: func() any { return new(sdk.HeaderBuilder) }}

// waiting is a message on its way down the ladder.
type waiting struct {
	since, due time.Time
	// own and target are as in the headers.
	own, target string
}

// Supports reports whether a group's messages can be sent to its return path.
func Supports(can sdk.Capabilities) bool { return can.Waits || !can.Returns && !can.ReplaysToGroup }

// OnLadder returns a delayed message as it will be in a rung, from where it must be fit to read.
func OnLadder(spec sdk.ProducerSpec, m sdk.Message) sdk.Message {
	_, m, _ = route(spec, m, time.Now()) // only a message that was read from a rung can fail
	return m
}

// Held returns the headers that keep a message in a waiting destination until a time.
func Held(until time.Time) sdk.Headers {
	var headers sdk.HeaderBuilder
	_ = headers.Add(untilHeader, until.UnixMilli()) // a number is always a valid header
	return headers.Headers()
}

// route says where a message goes next, and as what: to a rung, or once it is due to the
// destination. It changes nothing for a message with no delay. Its errors wrap [sdk.ErrRefused].
func route(spec sdk.ProducerSpec, m sdk.Message, now time.Time) (sdk.ProducerSpec, sdk.Message, error) {
	var w waiting
	switch m.Delay {
	case 0:
		return spec, m, nil
	case Moving:
		due, ok := m.Headers.Int(dueHeader)
		if !ok {
			return spec, m, corrupt(fmt.Errorf("it lacks %s", dueHeader))
		}
		since, _ := m.Headers.Int(sinceHeader)
		w = waiting{time.UnixMilli(since), time.UnixMilli(due), m.Headers.Text(ownHeader), m.Headers.Text(targetHeader)}
	default:
		to := target{HeaderMode: spec.HeaderMode, NativeEncoding: spec.NativeEncoding, Route: m.Route, TTL: m.TTL}
		if spec.Partitioned {
			to.Partitions, to.Partition = spec.PartitionCount, m.Partition
		}
		w = waiting{now, now.Add(m.Delay + time.Millisecond - 1).Truncate(time.Millisecond), m.Headers.Packed(), to.text()}
	}
	next := sdk.Message{Payload: m.Payload, Key: m.Key, ContentType: m.ContentType}
	if !w.due.After(now) {
		return w.arrive(spec, next)
	}
	rung, until := rungFor(w.due, now)
	headers := builders.Get().(*sdk.HeaderBuilder)
	defer builders.Put(headers)
	err := errors.Join(headers.Add(sinceHeader, w.since.UnixMilli()), headers.Add(dueHeader, w.due.UnixMilli()), headers.Add(untilHeader, until.UnixMilli()))
	headers.AddBytes(ownHeader, []byte(w.own))
	headers.AddBytes(targetHeader, []byte(w.target))
	next.Headers = headers.Headers()
	return WaitingSpec(spec, rung.Name), next, err
}

// rungFor returns where a message waits next, and until when.
func rungFor(due, now time.Time) (rung Rung, until time.Time) {
	left := due.Sub(now)
	for _, rung = range slices.Backward(Rungs) {
		if rung.wait-slack <= left {
			break
		}
	}
	if left <= rung.wait+slack {
		return rung, due
	}
	return rung, now.Add(rung.wait)
}

// arrive makes a message that is due what it was when it was sent.
func (w waiting) arrive(spec sdk.ProducerSpec, m sdk.Message) (_ sdk.ProducerSpec, _ sdk.Message, err error) {
	to, targetErr := readTarget(w.target)
	m.Headers, err = sdk.UnpackHeaders(w.own)
	if err := errors.Join(err, targetErr); err != nil {
		return spec, m, corrupt(err)
	}
	if to.HeaderMode > sdk.EmbeddedHeaders || to.Partitions < 0 || to.Partitions > 0 && to.Partition < 0 {
		return spec, m, corrupt(fmt.Errorf("%s is out of range", targetHeader))
	}
	m.Partition, m.Route, m.TTL = to.Partition, to.Route, to.TTL
	spec.Partitioned, spec.HeaderMode, spec.NativeEncoding = to.Partitions > 0, to.HeaderMode, to.NativeEncoding
	spec.PartitionCount = max(spec.PartitionCount, to.Partitions)
	return spec, m, nil
}

func corrupt(err error) error {
	return fmt.Errorf("%w: the headers of a waiting message are corrupt: %w", sdk.ErrRefused, err)
}

// WaitingSpec returns the spec for one of the waiting destinations of another.
func WaitingSpec(of sdk.ProducerSpec, name string) sdk.ProducerSpec {
	return sdk.ProducerSpec{Binding: of.Binding, Destination: of.Destination, ReturnTo: of.ReturnTo, Waiting: name, PartitionCount: 1, Options: of.Options}
}

// Plain names a waiting destination and the group that reads it, on a binder that does not name
// them itself. group is the one whose retries wait there, or empty for an output's delays.
func Plain(destination, group, name string) (waiting, reader string) {
	if group == "" {
		return destination + ".delay." + name, "delay." + name
	}
	return destination + "." + group + ".retry." + name, group + ".retry." + name
}
