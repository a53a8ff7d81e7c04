package message

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/streamhost/streamhost/core/internal/cloudevent"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/internal/spel"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// Serdes are a binding's formats from a schema registry. Nil has none.
type Serdes struct {
	key, value serde.Serde
	settings   serde.Settings
	stalled    func(part any, reason string)

	mu      sync.Mutex
	waiters int
	problem error
}

type serdeKey struct {
	settings serde.Settings
	part     serde.Part
}

// OpenSerdes returns nil for no properties. Bindings with equal settings share their caches.
func (c *Codec) OpenSerdes(properties map[string]string, stalled func(part any, reason string)) (*Serdes, error) {
	if properties == nil {
		return nil, nil
	}
	settings, err := serde.Read(properties)
	s := &Serdes{settings: settings, stalled: stalled}
	for part, into := range map[serde.Part]*serde.Serde{serde.Key: &s.key, serde.Value: &s.value} {
		if err != nil || settings.Of(part).Format == "" {
			continue
		}
		var opened serde.Serde
		if opened, err = serde.Open(settings, part, c.maxSize); err == nil {
			shared, _ := c.serdes.LoadOrStore(serdeKey{settings, part}, opened)
			*into = shared.(serde.Serde)
		}
	}
	return s, err
}

// Of is nil for a part that is not in the wire format.
func (s *Serdes) Of(part serde.Part) serde.Serde {
	switch {
	case s == nil:
		return nil
	case part == serde.Key:
		return s.key
	}
	return s.value
}

// Serdes returns those of the input that has received the message.
func (m *Message) Serdes() *Serdes {
	if m.Origin == nil {
		return nil
	}
	return m.Origin.Serdes
}

// Problem says why messages wait for the registry, if they do.
func (s *Serdes) Problem() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// wait counts those who begin or cease to wait.
func (s *Serdes) wait(change int, why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiters += change
	switch {
	case s.waiters == 0:
		s.problem = nil
		s.stalled(s, "")
	case why != nil:
		if s.problem == nil {
			s.stalled(s, "messages wait: "+why.Error())
		}
		s.problem = why
	}
}

type waitedKey struct{}

// WatchWaits returns a context, and a flag that is set once anything within it has waited for a registry.
func WatchWaits(ctx context.Context) (context.Context, *atomic.Bool) {
	waited := new(atomic.Bool)
	return context.WithValue(ctx, waitedKey{}, waited), waited
}

// Await repeats a try for as long as the registry is unavailable and the context lasts, and returns its last error.
func (s *Serdes) Await(ctx context.Context, try func() error) error {
	err := try()
	if !errors.Is(err, serde.ErrUnavailable) {
		return err
	}
	if waited, watched := ctx.Value(waitedKey{}).(*atomic.Bool); watched {
		waited.Store(true)
	}
	if ctx.Err() != nil {
		return blame(err)
	}
	s.wait(1, err)
	defer s.wait(-1, nil)
	waits := backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: time.Second}
	for errors.Is(err, serde.ErrUnavailable) && wake.Sleep(ctx, waits.NextBackOff()) {
		if next := try(); ctx.Err() == nil || !errors.Is(next, serde.ErrUnavailable) {
			err = next
			s.wait(0, err)
		}
	}
	if errors.Is(err, serde.ErrUnavailable) {
		return blame(err)
	}
	return err
}

// Fetch gets the schemas of deliveries, and counts those before the first for which the registry is unavailable.
func (s *Serdes) Fetch(ctx context.Context, deliveries []sdk.Delivery, received time.Time) (ready int, err error) {
	for i := range deliveries {
		d := &deliveries[i]
		if s.value != nil {
			payload := d.Payload
			if !serde.Framed(payload) {
				if event := cloudevent.Read(&d.Message); event != nil {
					payload = event.Data
				}
			}
			err = s.value.Fetch(ctx, payload, received)
		}
		if s.key != nil && err == nil {
			err = s.key.Fetch(ctx, d.Key, received)
		}
		if err != nil {
			return i, err
		}
	}
	return len(deliveries), nil
}

// blame gives a message back to its group if the registry has failed, as it can
// once a schema has left the cache. Any other failure is the message's.
func blame(err error) error {
	if errors.Is(err, serde.ErrUnavailable) {
		return failure.Mark(err, failure.Requeue)
	}
	return failure.MarkDefault(err, failure.Permanent)
}

// JSON returns the fields of a part, and any data that is null or has no format here as it is.
func (s *Serdes) JSON(ctx context.Context, part serde.Part, data []byte) ([]byte, error) {
	if s.Of(part) == nil || data == nil {
		return data, nil
	}
	text, err := s.Of(part).JSON(ctx, data)
	if err != nil {
		return nil, blame(fmt.Errorf("cannot decode the %s: %w", part, err))
	}
	return text, nil
}

// Encode returns a part in the wire format, which it must have. Nil stays null.
func (s *Serdes) Encode(ctx context.Context, part serde.Part, destination string, value any) ([]byte, error) {
	if IsNil(value) {
		return nil, nil
	}
	data, err := s.Of(part).Encode(ctx, destination, value)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T as the %s: %w", value, part, err)
	}
	return data, nil
}

// EvalKey encodes an expression's result as the key.
func (s *Serdes) EvalKey(expression *spel.Expression, m *Message, destination string) ([]byte, error) {
	key, err := expression.Eval(m)
	if err == nil {
		key, err = Plain(key)
	}
	if err != nil {
		return nil, err
	}
	return s.Encode(m.Ctx(), serde.Key, destination, key)
}

// Translate returns a part as an output is to take it. It keeps its schema only where that means the same.
func (s *Serdes) Translate(ctx context.Context, part serde.Part, data []byte, to *Serdes) ([]byte, error) {
	switch {
	case s.Of(part) == nil:
		return data, nil
	case to.Of(part) == nil && part == serde.Key: // whose bytes choose the partition
		return data, nil
	case to.Of(part) != nil && s.settings.URL == to.settings.URL && s.settings.Of(part).Format == to.settings.Of(part).Format:
		// What the input cannot read must not pass for JSON, or spread.
		_, err := s.JSON(ctx, part, data)
		return data, err
	}
	return s.JSON(ctx, part, data)
}

// DecodeKey returns the key as a K. One without a format from a registry is text or JSON.
func DecodeKey[K any](s *Serdes, data []byte) (key K, err error) {
	switch raw, isBytes := any(&key).(*[]byte); {
	case isBytes:
		*raw = bytes.Clone(data)
	case s.Of(serde.Key) == nil:
		key, err = unmarshal[K](&Message{Codec: plain}, "", data)
	default:
		key, err = deserialize[K](context.Background(), s.key, data)
	}
	if err != nil {
		return key, blame(fmt.Errorf("cannot decode the key into %T: %w", key, err))
	}
	return key, nil
}

var plain = NewCodec(0)

// Plain returns an expression's result for a serde: an object or array as JSON, and all else as it is.
func Plain(result any) (any, error) {
	switch result.(type) {
	case spel.JSON, map[string]any, []any:
		return plain.Encode("", result)
	}
	return result, nil
}
