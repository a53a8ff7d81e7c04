package avro

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/big"
	"reflect"
	"runtime"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/testkit"
)

const limit = 1 << 20

func mustParse(t *testing.T, text string) *schema {
	t.Helper()
	s, err := parse(&format.Source{Text: text}, limit)
	testkit.Must(t, err)
	return s
}

func record(fields string) string {
	return `{"type":"record","name":"R","namespace":"n","fields":[` + fields + `]}`
}

func read[T any](t *testing.T, schemaText, text string) (value T, _ error) {
	t.Helper()
	s := mustParse(t, schemaText)
	body, err := s.AppendJSON(nil, []byte(text), "")
	testkit.Must(t, err)
	return value, s.Decode(body, &value)
}

func wantRead[T any](t *testing.T, schemaText, text string, want T) {
	t.Helper()
	got, err := read[T](t, schemaText, text)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

type generated struct {
	Count   float64 `json:"count"`
	Renamed string
	State   string
	Origin  struct{ CountryCode string }
}

func (generated) AvroSchema() string {
	return record(`{"name":"count","type":"double"},{"name":"renamed","aliases":["old"],"type":"string"},
		{"name":"state","type":{"type":"enum","name":"S","symbols":["A","OTHER"],"default":"OTHER"}},
		{"name":"origin","type":{"type":"record","name":"O","fields":[{"name":"country_code","type":"string"}]},"default":{"country_code":"DE"}}`)
}

func TestResolution(t *testing.T) {
	written := record(`{"name":"gone","type":{"type":"map","values":"int"}},{"name":"old","type":"string"},{"name":"count","type":"int"},
		{"name":"state","type":{"type":"enum","name":"S","symbols":["A","B"]}}`)
	const text = `{"gone":{"a":1},"old":"x","count":3,"state":"B"}`
	want := generated{Count: 3, Renamed: "x", State: "OTHER"}
	want.Origin.CountryCode = "DE"
	wantRead(t, written, text, &want)

	type base struct{ Count int8 }
	type tagged struct {
		base
		Renamed string  `avro:"renamed,alias=old"`
		Size    int     `avro:"size,default=4"`
		Unit    *string `avro:"unit,default=kg"`
		State   string  `json:"-"`
		Absent  bool
	}
	wantRead(t, written, text, tagged{base: base{3}, Renamed: "x", Size: 4, Unit: new("kg")})

	_, err := read[struct{ Other int }](t, written, text)
	testkit.WantError(t, err, nil, "none of the fields")
	_, err = read[struct{ Old int }](t, written, text)
	testkit.WantError(t, err, nil, "Old")
	_, err = read[generated](t, record(`{"name":"count","type":"int"}`), `{"count":1}`)
	testkit.WantError(t, err, nil, "default")
}

func TestUnionsAndSharedTypes(t *testing.T) {
	type link struct {
		N    int
		Next *link
	}
	wantRead(t, record(`{"name":"n","type":"int"},{"name":"next","type":["null","R"]}`), `{"n":1,"next":{"n":2,"next":null}}`, link{1, &link{N: 2}})

	type two struct {
		A struct{ X int }
		B struct{ Y int }
		U any
	}
	want := two{U: "text"}
	want.A.X, want.B.Y = 1, 4
	wantRead(t, record(`{"name":"a","type":{"type":"record","name":"P","fields":[{"name":"x","type":"int"},{"name":"y","type":"int"}]}},
		{"name":"b","type":"P"},{"name":"u","type":["null","long","string","P"]}`), `{"a":{"x":1,"y":2},"b":{"x":3,"y":4},"u":"text"}`, want)

	const events = `[{"type":"record","name":"Paid","fields":[{"name":"cents","type":"int"}]},{"type":"record","name":"Sent","fields":[{"name":"to","type":"string"}]}]`
	wantRead(t, events, `{"Sent":{"to":"Oslo"}}`, struct {
		Cents int
		To    string
	}{To: "Oslo"})
	if text, err := mustParse(t, events).JSON([]byte("\x02\x08Oslo")); string(text) != `{"Sent":{"to":"Oslo"}}` {
		t.Errorf("got %s and %v", text, err)
	}
}

type everything struct {
	Flag   bool
	Small  int16
	Large  int64 `json:"large"`
	Ratio  float64
	Single float32
	Text   string `avro:"text"`
	Data   []byte
	Maybe  *int32
	List   []string
	Table  map[string]*everything
	At     time.Time
	Day    time.Time     `avro:",date"`
	Span   time.Duration `avro:",time-millis"`
	Price  *big.Rat      `avro:",decimal(12,3)"`
	ID     [16]byte      `avro:",uuid"`
}

func drawEverything(t *rapid.T, depth int) *everything {
	e := &everything{
		Flag: rapid.Bool().Draw(t, ""), Small: rapid.Int16().Draw(t, ""), Large: rapid.Int64().Draw(t, ""), Ratio: rapid.Float64().Draw(t, ""),
		Single: rapid.Float32().Draw(t, ""), Text: rapid.String().Draw(t, ""), Data: rapid.SliceOf(rapid.Byte()).Draw(t, ""),
		Maybe: rapid.Ptr(rapid.Int32(), true).Draw(t, ""), List: rapid.SliceOf(rapid.String()).Draw(t, ""),
		At: time.UnixMicro(rapid.Int64Range(-1e16, 1e16).Draw(t, "")), Day: time.Unix(86400*rapid.Int64Range(0, 3e4).Draw(t, ""), 0).UTC(),
		Span: time.Duration(rapid.IntRange(0, 8e7).Draw(t, "")) * time.Millisecond, Price: big.NewRat(rapid.Int64Range(-1e11, 1e11).Draw(t, ""), 1000),
		ID: [16]byte{rapid.Byte().Draw(t, "")},
	}
	if depth > 0 {
		e.Table = map[string]*everything{rapid.String().Draw(t, ""): drawEverything(t, depth-1)}
	}
	return e
}

func TestABodySurvivesAStructAndJSON(t *testing.T) {
	source, err := describe(reflect.TypeFor[everything](), "a.b.All")
	testkit.Must(t, err)
	s := mustParse(t, source.Text)
	encode, err := s.Encoder(reflect.TypeFor[everything]())
	testkit.Must(t, err)
	testkit.Property(t, func(t *rapid.T) {
		body, err := encode(nil, drawEverything(t, 2))
		testkit.Must(t, err)
		var decoded everything
		testkit.Must(t, s.Decode(body, &decoded))
		byStruct, err := encode(nil, decoded)
		testkit.Must(t, err)
		text, err := s.JSON(body)
		testkit.Must(t, err)
		byJSON, err := s.AppendJSON(nil, text, "")
		testkit.Must(t, err)
		if !bytes.Equal(byStruct, body) || !bytes.Equal(byJSON, body) {
			t.Fatalf("%s:\n%x\n%x by a struct\n%x by JSON", text, body, byStruct, byJSON)
		}

		cut := body[:rapid.IntRange(0, len(body)-1).Draw(t, "cut")]
		if _, err := s.JSON(cut); err == nil || s.Decode(cut, new(everything)) == nil {
			t.Fatalf("%x passes for whole", cut)
		}
		body[rapid.IntRange(0, len(body)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "damage")
		_, _ = s.JSON(body) // neither may panic
		_ = s.Decode(body, new(any))
	})
}

func TestNoBodyAllocatesPastTheLimit(t *testing.T) {
	array := func(items string) string { return `{"type":"array","items":` + items + `}` }
	repeat := func(count int, item ...byte) []byte {
		return append(append(binary.AppendVarint(nil, int64(count)), bytes.Repeat(item, count)...), 0)
	}
	doubling := `{"type":"record","name":"L0","fields":[]}`
	for i := range 40 {
		doubling = fmt.Sprintf(`{"type":"record","name":"L%d","fields":[{"name":"a","type":%s},{"name":"b","type":"L%d"}]}`, i+1, doubling, i)
	}
	type wide struct {
		N   int
		Pad [4096]byte `avro:"-"`
	}
	for name, c := range map[string]struct {
		schema string
		body   []byte
		into   any
	}{
		"a count that lies":  {array(`"long"`), binary.AppendVarint(nil, 1<<30), new([]int64)},
		"a length that lies": {`"bytes"`, binary.AppendVarint(nil, 1<<30), new(any)},
		"arrays of nulls":    {array(array(`"null"`)), repeat(5000, repeat(4000)...), new(any)},
		"small records":      {array(record(`{"name":"n","type":"int"}`)), repeat(400_000, 0), new(any)},
		"wide structs":       {array(record(`{"name":"n","type":"int"}`)), repeat(400_000, 0), new([]wide)},
		"a doubling schema":  {doubling, nil, new(any)},
		"deep nesting":       {record(`{"name":"next","type":["null","R"]}`), bytes.Repeat([]byte{2}, 500_000), new(any)},
	} {
		s := mustParse(t, c.schema)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := s.Decode(c.body, c.into)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 4*limit { // which leaves room for compiling the schema
			t.Errorf("%s: %d bytes, and %v", name, allocated, err)
		}
		if text, err := s.JSON(c.body); err == nil || len(text) > limit {
			t.Errorf("%s: %d bytes of JSON, and %v", name, len(text), err)
		}
	}
}

func TestEqualMapsGiveEqualBytes(t *testing.T) {
	s := mustParse(t, record(`{"name":"m","type":{"type":"map","values":{"type":"map","values":"long"}}},{"name":"last","type":"long"}`))
	const text = `{"m":{"a":{"x":1,"y":300,"z":3},"b":{},"c":{"p":4,"q":5},"dd":{"r":6}},"last":7}`
	type typed struct {
		M    map[string]map[string]int64
		Last int64
	}
	value, err := read[typed](t, s.parsed.String(), text)
	testkit.Must(t, err)
	encode, err := s.Encoder(reflect.TypeFor[typed]())
	testkit.Must(t, err)
	for range 20 {
		fromValue, err := encode([]byte("id"), value)
		testkit.Must(t, err)
		fromJSON, err := s.AppendJSON([]byte("id"), []byte(text), "")
		testkit.Must(t, err)
		if got, err := s.JSON(fromValue[2:]); string(got) != text || !bytes.Equal(fromValue, fromJSON) {
			t.Fatalf("got %s and %v, as %x and %x", got, err, fromValue, fromJSON)
		}
	}
}
