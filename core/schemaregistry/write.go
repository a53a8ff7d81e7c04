package schemaregistry

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/client"
	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/serde"
)

// writerKey has a type for values, or else the id of a body that is already encoded.
type writerKey struct {
	destination string
	t           reflect.Type
	id          int
}

// writer encodes one type for one subject.
type writer struct {
	parsed
	// encode is nil for values that go by way of JSON.
	encode format.Encoder
	// refresh is when to ask for the latest version again, in Unix nanoseconds, or zero for never.
	refresh atomic.Int64
	// size is that of the last body, as a guess at the next.
	size atomic.Int64
}

var (
	textType = reflect.TypeFor[string]()
	// jsonType stands for objects and arrays in JSON. Like a map, it has no schema of its own.
	jsonType = reflect.TypeFor[any]()
)

func (r *registry) Check(ctx context.Context, destination string, t reflect.Type) error {
	t = format.Indirect(t)
	if t.Kind() != reflect.Struct {
		return nil
	}
	_, err := r.writers.get(ctx, writerKey{destination: destination, t: t}, time.Now())
	return err
}

func (r *registry) Encode(ctx context.Context, destination string, value any) (_ []byte, err error) {
	defer catch(&err)
	key := writerKey{destination: destination, t: format.Indirect(reflect.TypeOf(value))}
	var text []byte
	switch v := value.(type) {
	case string:
		text = []byte(v)
	case json.RawMessage:
		text = v
	case []byte:
		text = v
		if serde.Framed(v) {
			return r.relabel(ctx, destination, v)
		}
	default:
		return r.encodeValue(ctx, key, value)
	}
	key.t = textType
	if trimmed := bytes.TrimSpace(text); json.Valid(text) && (trimmed[0] == '{' || trimmed[0] == '[') {
		key.t = jsonType
	}
	w, err := r.writer(ctx, key)
	if err != nil {
		return nil, err
	}
	// Text such as 7 is a string if the schema takes one, and else the JSON that it spells.
	quoted, _ := json.Marshal(string(text)) // a string cannot fail
	first, second := quoted, text
	if _, isString := value.(string); key.t == jsonType || !isString && bytes.HasPrefix(text, []byte(`"`)) {
		first, second = text, quoted
	}
	body, err := w.AppendJSON(w.header(), first, r.Record)
	if err != nil {
		if body, secondErr := w.AppendJSON(w.header(), second, r.Record); secondErr == nil {
			return body, nil
		}
	}
	return body, w.wrap(err)
}

func (r *registry) encodeValue(ctx context.Context, key writerKey, value any) (body []byte, err error) {
	w, err := r.writer(ctx, key)
	if err != nil {
		return nil, err
	}
	if w.encode != nil {
		body, err = w.encode(w.header(), value)
	} else if body, err = format.JSON.Marshal(value); err == nil {
		body, err = w.AppendJSON(w.header(), body, r.Record)
	}
	if size := int64(min(len(body), 64<<10)); size != w.size.Load() {
		w.size.Store(size)
	}
	return body, w.wrap(err)
}

// relabel keeps a body's bytes and schema, which the destination's subject must accept.
func (r *registry) relabel(ctx context.Context, destination string, data []byte) ([]byte, error) {
	id, err := idOf(data)
	if err != nil {
		return nil, err
	}
	w, err := r.writer(ctx, writerKey{destination: destination, id: id})
	if err != nil {
		return nil, err
	}
	return append(w.header(), data[serde.HeaderSize:]...), nil
}

func (w *writer) header() []byte {
	return binary.BigEndian.AppendUint32(make([]byte, 1, serde.HeaderSize+w.size.Load()), uint32(w.id))
}

// writer goes on with the schema that it has while it asks for a newer one, and if that does not fit.
func (r *registry) writer(ctx context.Context, key writerKey) (*writer, error) {
	w, ok := r.writers.values.Get(key)
	if !ok {
		return r.writers.get(ctx, key, time.Now())
	}
	if due := w.refresh.Load(); due != 0 && time.Now().UnixNano() > due && w.refresh.CompareAndSwap(due, r.nextRefresh()) {
		r.writers.reload(key)
	}
	return w, nil
}

func (r *registry) nextRefresh() int64 {
	if r.settings.LatestTTL < 0 {
		return 0
	}
	return time.Now().Add(r.settings.LatestTTL).UnixNano()
}

func (r *registry) loadWriter(ctx context.Context, key writerKey) (*writer, error) {
	if key.t == nil {
		return r.adopt(ctx, key)
	}
	kind := types[r.Format]
	own, err := formats[kind].Describe(key.t, r.Record)
	// A struct has a schema of its own. A string or number takes the subject's, if there is one.
	followsSubject := r.settings.UseLatest || own == nil && err == nil || key.t.Kind() != reflect.Struct
	if err != nil && !followsSubject {
		return nil, err
	}
	record := r.Record
	if own != nil && (key.t.Kind() == reflect.Struct || record == "") {
		record = own.Name
	}
	subject, err := r.subject(key.destination, record)
	if err != nil {
		return nil, err
	}
	w := new(writer)
	if followsSubject {
		w.parsed, err = r.latest(ctx, subject)
		w.refresh.Store(r.nextRefresh())
	}
	if !followsSubject || errors.Is(err, client.ErrNotFound) && own != nil && !r.settings.UseLatest {
		w.parsed, err = r.register(ctx, subject, own)
	}
	if err != nil {
		return nil, err
	}
	r.schemas.values.Add(w.id, w.parsed) // for expressions that read what is sent
	if key.t == textType || key.t == jsonType {
		return w, nil
	}
	if w.encode, err = w.Encoder(key.t); err != nil {
		return nil, fmt.Errorf("%s does not fit schema %d of the subject %q: %w", key.t, w.id, subject, err)
	}
	return w, nil
}

func (r *registry) subject(destination, record string) (string, error) {
	switch {
	case r.Strategy == serde.TopicName:
		return destination + "-" + string(r.part), nil
	case record == "":
		return "", fmt.Errorf("%s needs the record's name, which JSON and maps lack; set %s.record.name", r.Strategy, r.part)
	case r.Strategy == serde.RecordName:
		return record, nil
	}
	return destination + "-" + record, nil
}

func (r *registry) latest(ctx context.Context, subject string) (parsed, error) {
	found, err := r.client.Latest(ctx, subject)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return parsed{}, fmt.Errorf("the subject %q is %w; register a schema for it", subject, err)
	case err != nil:
		return parsed{}, fmt.Errorf("subject %q: %w", subject, err)
	case found.Type != types[r.Format]:
		return parsed{}, fmt.Errorf("the subject %q has a schema of type %s, and %s.serializer is for %s", subject, found.Type, r.part, r.Format)
	case found.HasRules:
		return parsed{}, fmt.Errorf("the subject %q %w", subject, client.ErrRules)
	}
	return r.parse(found)
}

func (r *registry) register(ctx context.Context, subject string, own *format.Source) (parsed, error) {
	kind := types[r.Format]
	id, err := r.client.Register(ctx, subject, own, client.Registration{Type: kind, Create: r.settings.AutoRegister, Normalize: r.settings.Normalize})
	if err != nil {
		return parsed{}, err
	}
	return r.parse(client.Schema{ID: id, Type: kind, Source: own})
}

// adopt makes the writer for bodies that have a schema already.
func (r *registry) adopt(ctx context.Context, key writerKey) (*writer, error) {
	w := new(writer)
	var err error
	if w.parsed, err = r.schemas.get(ctx, key.id, time.Now()); err != nil || r.Strategy != serde.TopicName {
		return w, err // a record's subject is the same everywhere, or at least cannot clash with another record's
	}
	subject, _ := r.subject(key.destination, "") // which needs no record
	w.id, err = r.client.Adopt(ctx, subject, key.id, r.settings.AutoRegister)
	return w, err
}
