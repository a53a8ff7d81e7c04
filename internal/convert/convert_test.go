package convert

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"
)

type person struct {
	Name  string        `json:"name,omitempty"`
	Age   int8          `json:"age,omitempty"`
	Count *uint64       `json:"count,omitempty"`
	Score float32       `json:"score,omitempty"`
	Adult bool          `json:"adult,omitempty"`
	Born  time.Time     `json:"born,omitzero"`
	Wait  time.Duration `json:"wait,omitempty"`
	Exact json.Number   `json:"exact,omitempty"`
	Extra any           `json:"extra,omitempty"`
}

func converterFor(t testing.TB, r *Registry, contentType string) Converter {
	t.Helper()
	c, err := r.For(contentType)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var contentTypes = []string{
	"", "application/json", "text/plain;charset=UTF-16", "application/xml", "application/x-protobuf",
	"application/x-gob", "application/octet-stream", "image/png", "text/plain;charset=none", "not a type",
}

func TestBytesPassUntouched(t *testing.T) {
	for _, contentType := range contentTypes {
		c := converterFor(t, NewRegistry(), contentType)
		var got []byte
		body, err := c.Marshal([]byte("\xff\x00"))
		if err != nil || c.Unmarshal(body, &got) != nil || string(got) != "\xff\x00" {
			t.Errorf("%q: got %q, %v", contentType, got, err)
		}
	}
}

func TestRoundTrips(t *testing.T) {
	type item struct{ Name string }
	for _, c := range []struct {
		contentType string
		value       any
		body        string
	}{
		{"application/json", item{"<é>"}, `{"Name":"<é>"}`},
		{`"Application/Vnd.Order+JSON; charset=\"ISO-8859-1\""`, &item{"é"}, "{\"Name\":\"\xe9\"}"},
		{"application/json", `say "hi"`, `say "hi"`},
		{"application/json", json.RawMessage(`{ }`), `{ }`},
		{"application/json", wrapperspb.Int64(7), `"7"`},
		{"text/plain", 42, "42"},
		{"text/plain", item{"a"}, `{"Name":"a"}`},
		{"text/plain", time.Unix(0, 0).UTC(), "1970-01-01T00:00:00Z"},
		{"text/plain;charset=UTF-16", "é", "\xfe\xff\x00\xe9"},
		{"text/xml", &item{"a"}, "<item><Name>a</Name></item>"},
		{"application/x-protobuf", wrapperspb.String("a"), "\n\x01a"},
		{"application/x-gob", item{"a"}, ""},
		{"image/png", "a", "a"},
	} {
		converter := converterFor(t, NewRegistry(), c.contentType)
		body, err := converter.Marshal(c.value)
		if err != nil || c.body != "" && string(body) != c.body {
			t.Errorf("%s: wrote %q, %v; want %q", c.contentType, body, err, c.body)
		}
		body = bytes.Clone(body)
		into := reflect.New(reflect.TypeOf(c.value))
		err = converter.Unmarshal(body, into.Interface())
		clear(body) // The result may not share it.
		if got := into.Elem().Interface(); err != nil || fmt.Sprint(got) != fmt.Sprint(c.value) {
			t.Errorf("%s: read %v, %v; want %v", c.contentType, got, err, c.value)
		}
	}
}

func TestReading(t *testing.T) {
	const media = "application/json"
	may1 := time.Date(2024, 5, 1, 10, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		contentType, body string
		want              any
	}{
		{media, `"a\nb"`, "a\nb"},
		{media, `"a" or "b"`, `"a" or "b"`},
		{media, `{"a":1}`, `{"a":1}`},
		{media, "\uFEFF" + `{"NAME":"a","other":[1]}`, person{Name: "a"}},
		{"application/octet-stream", `{"age":1}`, person{Age: 1}},
		{"text/xml", "<?xml version='1.0' encoding='ISO-8859-1'?><p><Name>\xe9</Name></p>", person{Name: "é"}},
		{media, `{"age":"25","name":1.10,"adult":"true","score":"2.5","count":1e3}`, person{Age: 25, Name: "1.10", Adult: true, Score: 2.5, Count: new(uint64(1000))}},
		{media, `{"age":"","name":true,"exact":1.10,"extra":7}`, person{Name: "true", Exact: "1.10", Extra: 7}},
		{media, `{"born":1714557600000,"wait":"PT1M30S"}`, person{Born: may1, Wait: 90 * time.Second}},
		{media, `{"born":1714557600.000000000,"wait":90.0}`, person{Born: may1, Wait: 90 * time.Second}},
		{media, `{"born":"2024-05-01T10:00:00"}`, person{Born: may1}},
		{media, `{"born":[2024,5,1,10,0]}`, person{Born: may1}},
		{media, `{"1":["2"]}`, map[int][]int{1: {2}}},
		{media, `{"a":[1234567890123456789,99999999999999999999,10.50,0.12345678901234567891,1e999]}`, map[string]any{
			"a": []any{1234567890123456789, json.Number("99999999999999999999"), 10.5, json.Number("0.12345678901234567891"), json.Number("1e999")},
		}},
	} {
		into := reflect.New(reflect.TypeOf(c.want))
		err := converterFor(t, NewRegistry(), c.contentType).Unmarshal([]byte(c.body), into.Interface())
		if got := into.Elem().Interface(); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %#v, %v; want %#v", c.body, got, err, c.want)
		}
	}
}

func TestBadJSON(t *testing.T) {
	c := converterFor(t, NewRegistry(), "")
	for body, want := range map[string]string{
		`{"age":2.5}`: "fraction", `{"age":300}`: "range", `{"count":-1}`: "range", `{"score":1e99}`: "range",
		`{"age":"secret"}`: "/age", `{"adult":"secret"}`: "/adult", `{"born":"secret"}`: "/born",
		`{"born":[2024,13,1]}`: "range", `{"name":{}}`: "/name", `{"age":1`: "EOF", `{} x`: "invalid", ``: "empty",
	} {
		err := c.Unmarshal([]byte(body), new(person))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v, want %q and no content", body, err, want)
		}
	}
}

type fixed string

func (f fixed) Marshal(any) ([]byte, error) { return []byte(f), nil }
func (fixed) Unmarshal([]byte, any) error   { panic("bug") }

func TestRegisteredConverters(t *testing.T) {
	r := NewRegistry()
	if _, err := converterFor(t, r, "application/a+avro").Marshal(1); err == nil || !strings.Contains(err.Error(), "core.WithConverter") {
		t.Errorf("an unknown type gave %v", err)
	}
	for _, pattern := range []string{"application/*", "application/*+avro", "application/b+avro"} {
		if err := r.Register(pattern, fixed(pattern)); err != nil {
			t.Fatal(err)
		}
	}
	for contentType, want := range map[string]string{
		"application/a+avro": "application/*+avro", "Application/B+avro;v=1": "application/b+avro",
		"application/json": "application/*", "": "application/*",
	} {
		c := converterFor(t, r, contentType)
		if got, _ := c.Marshal(1); string(got) != want {
			t.Errorf("%q went to %s, want %s", contentType, got, want)
		}
		if c.Unmarshal(nil, new(int)) == nil {
			t.Error("a panic gave no error")
		}
	}
	for _, bad := range []string{"", "avro", "text/plain;charset=x", "application/*"} {
		if r.Register(bad, fixed("")) == nil {
			t.Errorf("Register accepted %q", bad)
		}
	}
}

func TestCacheIsBounded(t *testing.T) {
	r, size := NewRegistry(), 0
	for i := range 3*maxCached + 1 {
		converterFor(t, r, fmt.Sprint("text/", i))
	}
	for range r.cache.Range {
		size++
	}
	if _, err := r.For(strings.Repeat("x", 2000)); err == nil || size > maxCached {
		t.Errorf("%d cached, and an overlong type gave %v", size, err)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(`{"age":"25","born":[2024,5,1],"wait":"PT1S","count":1e3,"extra":[1.5]}`))
	f.Add([]byte(`<p><Name>a</Name></p>`))
	r := NewRegistry()
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, contentType := range contentTypes {
			for _, into := range []any{new(*person), new(any), new(string)} {
				if err := converterFor(t, r, contentType).Unmarshal(body, into); err != nil && strings.Contains(err.Error(), "converter panicked") {
					t.Fatal(err)
				}
			}
		}
	})
}
