package spel

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

type message struct {
	payload any
	err     error
	headers map[string]any
	reads   int
}

func (m *message) Payload() (any, error) {
	m.reads++
	return m.payload, m.err
}

func (m *message) Header(name string) (any, bool) {
	v, ok := m.headers[name]
	return v, ok
}

type customer struct {
	Name string `json:"name"`
}

type purchase struct {
	ID       int       `json:"id"`
	Big      int64     `json:"big"`
	Price    float64   `json:"price"`
	Paid     bool      `json:"paid"`
	Note     *string   `json:"note"`
	Key      string    `json:"key"`
	Tags     []string  `json:"tags"`
	Customer *customer `json:"customer"`
}

var (
	sampleHeaders = map[string]any{
		"k": "v", "n": int32(7), "long": int64(7), "version": "2.0", "ratio": 0.25,
		"flag": true, "empty": "", "lines": "a\rb", "bytes": []byte("hé"),
	}
	sampleJSON = JSON(`{"id":-7,"big":1700000000000,"price":10.5,"paid":true,"note":null,"key":"k",
		"tags":["a","b"],"customer":{"name":"Stra\u00dfe 😀!"}}`)
	samplePurchase = purchase{-7, 1700000000000, 10.5, true, nil, "k", []string{"a", "b"}, &customer{"Straße 😀!"}}
)

func evaluate(source string, m Message) (any, error) {
	e, err := Compile(source)
	if err != nil {
		return nil, err
	}
	return e.Eval(m)
}

// describe writes a result as its Java class and string form.
func describe(v any, err error) string {
	if err != nil {
		return "error"
	}
	if v == nil {
		return "null"
	}
	class := map[string]string{
		"string": "String", "bool": "Boolean", "int32": "Integer", "int64": "Long",
		"float32": "Float", "float64": "Double",
	}[fmt.Sprintf("%T", v)]
	if class == "" {
		return fmt.Sprintf("%T %[1]v", v)
	}
	return class + " " + must(toText(v))
}

func springResults(t testing.TB) map[string]string {
	table, err := os.ReadFile("testdata/spring.tsv")
	if err != nil {
		t.Fatal(err)
	}
	results := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if source, want, ok := strings.Cut(strings.TrimRight(line, "\r\n"), "\t"); ok {
			results[source] = want
		}
	}
	if len(results) == 0 {
		t.Fatal("the table is empty")
	}
	return results
}

func TestSameAsSpring(t *testing.T) {
	payloads := map[string]any{
		"JSON": sampleJSON, "struct": samplePurchase, "pointer": &samplePurchase,
		"map": map[string]any{
			"id": -7, "big": int64(1700000000000), "price": 10.5, "paid": true, "note": nil, "key": "k",
			"tags": []any{"a", "b"}, "customer": map[string]string{"name": "Straße 😀!"},
		},
	}
	for source, want := range springResults(t) {
		for form, payload := range payloads {
			v, err := evaluate(source, &message{payload: payload, headers: sampleHeaders})
			if got := describe(v, err); got != want {
				t.Errorf("%s on %s = %s (%v), want %s", source, form, got, err, want)
			}
		}
	}
}
