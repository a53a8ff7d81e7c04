package outbound

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/sdk"
)

// Fresh ids count on from a random start, so that they compress well and lie together in an index.
var (
	idStart = func() (start [work.IDSize]byte) {
		_, _ = rand.Read(start[:]) // it cannot fail
		return start
	}()
	idCount atomic.Uint64
)

func freshID() string {
	id := idStart
	binary.BigEndian.PutUint64(id[8:], binary.BigEndian.Uint64(id[8:])+idCount.Add(1))
	return hex.EncodeToString(id[:])
}

// identify chooses the id of a message that has its payload and key, and writes
// it as a CloudEvent if it is to be one. own has the headers that were set one by one.
func (e *entry) identify(value any, options []Option, own sdk.Headers) (id string, _ error) {
	o, m := e.output, &e.message
	var given *cloudevent.Event
	for i := range options {
		switch option := &options[i]; option.kind {
		case optionID:
			id = cmp.Or(option.text, id)
		case optionEvent:
			given = option.value.(*cloudevent.Event).Over(given)
		}
	}
	if given != nil && given.Err != nil {
		return "", given.Err
	}
	if id == "" {
		id = e.unit.ResultID(o.Binding.Name, o.Binding.Destination, m.Key, m.Payload)
	}
	if id == "" {
		id = freshID()
	}
	if strings.Contains(m.Headers.Packed(), cloudevent.MediaType) { // as copied from an envelope, which this need not be
		m.Headers = withoutCopied(m.Headers, own, []string{cloudevent.TypeHeader})
	}
	if found := cloudevent.Read(m); found != nil || given != nil || o.Binding.Producer.CloudEvents != "" {
		return id, o.writeEvent(m, id, value, given, found, own)
	}
	return id, nil
}

// writeEvent combines the attributes that options have given with those found in the message. Either may be nil.
func (o *Output) writeEvent(m *sdk.Message, id string, value any, given, found *cloudevent.Event, own sdk.Headers) error {
	mode, event := o.Binding.Producer.CloudEvents, cmp.Or(given, &cloudevent.Event{})
	defaults := cloudevent.Attributes{
		ID: id, Source: cmp.Or(o.set.Config.ApplicationName, o.Binding.Name), Type: cloudevent.TypeOf(value, o.Binding.Destination), Time: time.Now().UTC(),
	}
	if found != nil {
		byHand := found.Structured || cloudevent.ReadHeaders(own, "") != nil
		switch {
		case byHand && given == nil && (mode == "" || found.Structured == (mode == config.StructuredEvents)):
			return nil
		case found.Err != nil:
			return fmt.Errorf("cannot read the CloudEvent: %w", found.Err)
		case !byHand && found.MessageID() != id:
			found.ID = "" // a result is another event than the one whose headers it has copied
		default:
			defaults.Time = time.Time{}
		}
		found.Strip(m)
		event = event.Over(found)
	}
	attributes := event.Or(defaults)
	if mode == config.StructuredEvents || mode == "" && event.Structured {
		return attributes.WriteStructured(m)
	} else if o.Binding.Producer.HeaderMode == sdk.NoHeaders {
		return fmt.Errorf("a binary CloudEvent needs headers; set producer.cloud-events to %s", config.StructuredEvents)
	}
	attributes.WriteBinary(m, cmp.Or(o.Binder().Spec.EventPrefix, cloudevent.DefaultPrefix))
	return nil
}
