package convert

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

type (
	plainOrder struct {
		Text string
		Tags map[string][]float64
		Next *plainOrder
	}
	Audit struct {
		ID   int `json:"id"`
		Name string
	}
	embedsValue struct {
		Audit
		Name bool `json:"name,omitempty"`
	}
	embedsPointer struct{ *Audit }
	label         string
	shouted       string
)

func (s *shouted) MarshalJSON() ([]byte, error) {
	return json.MarshalIndent([]string{string(*s), "<!>"}, "", " ")
}

func TestOnlyTypesThatNeedNoneOfOurRulesArePlain(t *testing.T) {
	for value, want := range map[reflect.Type]bool{
		reflect.TypeFor[plainOrder]():                            true,
		reflect.TypeFor[*plainOrder]():                           true,
		reflect.TypeFor[[]*plainOrder]():                         true,
		reflect.TypeFor[[]byte]():                                false,
		reflect.TypeFor[*string]():                               false,
		reflect.TypeFor[struct{ V [2]int }]():                    false,
		reflect.TypeFor[struct{ V map[string][]any }]():          false,
		reflect.TypeFor[struct{ V *[]json.RawMessage }]():        false,
		reflect.TypeFor[struct{ V struct{ json.RawMessage } }](): false,
	} {
		if isPlainPayload(value) != want {
			t.Errorf("%s: want %t", value, want)
		}
	}
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	plainLeaves = typesOf("", label(""), false, 0, int8(0), uint16(0), int64(0), uint64(0), float32(0), 0.0,
		time.Time{}, time.Second, json.Number(""), plainOrder{}, embedsValue{})
	allLeaves = append(typesOf([]byte{}, embedsPointer{}, [2]int{}, []any{}, map[string]any{}, shouted(""), netip.Addr{}, big.Int{}, json.RawMessage{}), plainLeaves...)

	fieldTags = []string{"", "id", "ID", "name,omitempty", "a-b", "k,omitzero", ",omitempty", "-", "-,", "é", "n,string", "a_b"}
	texts     = []string{"", "a", "7", "<&>", "é\u2028😀", "\xff\xc3", "\"\\/\b\f\n\r\t\x00\x7f", "a text that is long enough for two vectors of 32 bytes, with an end: é\""}
	floats    = []float64{0, math.Copysign(0, -1), 1, -2.5, 0.1, 1e-7, 1e21, 1e20, 123456789.125, math.MaxFloat32, math.SmallestNonzeroFloat64, math.NaN()}
	// Values as other programs write them, and pieces that are no JSON.
	oddValues = []string{
		`null`, `true`, `""`, `"7"`, `"YQ=="`, `"YQ"`, `"Y\nQ=="`, `"\ud800"`, `"\ud83d\ude00"`, `"\u00e9\/"`, "\"\xff\"", "\"\n\"", `"\x"`, `-0`, `-1`, `300`, `1.0`, `1e2`, `1e400`, `1e39`,
		`0.1234567890123456789`, `18446744073709551615`, `9223372036854775808`, `01`, `1.`, `+1`, `NaN`, `nul`, `[]`, `[1,2]`, `[null]`, `[1,]`, `{}`, `{"1":null}`, `{"a":1,}`, `{"ID":1,"id":2}`,
		`"2027-01-04T01:02:03.5+01:00"`, `"2027-01-04T1:02:03Z"`, `"2027-01-04T01:02:03,5Z"`, `"2027-01-04T01:02:03+24:00"`, `"2027-01-04"`, `"2027-01-04T01:02:03\u005a"`,
	}
)

func drawStruct(t *rapid.T, leaves []reflect.Type, depth int) reflect.Type {
	fields := make([]reflect.StructField, rapid.IntRange(1, 4).Draw(t, "fields"))
	for i := range fields {
		tag := fmt.Sprintf("json:%q", rapid.SampledFrom(fieldTags).Draw(t, "tag"))
		fields[i] = reflect.StructField{Name: []string{"Id", "Name", "K", "AB"}[i], Tag: reflect.StructTag(tag), Type: drawType(t, leaves, depth)}
	}
	return reflect.StructOf(fields)
}

func drawType(t *rapid.T, leaves []reflect.Type, depth int) reflect.Type {
	switch shape := rapid.IntRange(0, 7).Draw(t, "shape"); {
	case depth == 0 || shape < 4:
		return rapid.SampledFrom(leaves).Draw(t, "leaf")
	case shape == 4:
		return reflect.PointerTo(drawType(t, leaves, depth-1))
	case shape == 5:
		return reflect.SliceOf(drawType(t, leaves, depth-1))
	case shape == 6:
		return reflect.MapOf(rapid.SampledFrom(typesOf("", label(""), 0, uint8(0))).Draw(t, "key"), drawType(t, leaves, depth-1))
	default:
		return drawStruct(t, leaves, depth-1)
	}
}

func drawValue(t *rapid.T, of reflect.Type) reflect.Value {
	v := reflect.New(of).Elem()
	if rapid.IntRange(0, 4).Draw(t, "zero") == 0 {
		return v
	}
	known := []any{time.Unix(1798000000, 5e6).In(time.FixedZone("", 3600)), json.Number("1.50"), netip.IPv6Loopback(), *big.NewInt(-7), json.RawMessage(`{ "a": "<" }`)}
	if i := slices.Index(typesOf(known...), of); i >= 0 {
		return reflect.ValueOf(known[i])
	}
	switch kind := of.Kind(); {
	case kind == reflect.String:
		v.SetString(rapid.SampledFrom(texts).Draw(t, "text"))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(rapid.Int64().Draw(t, "int"))
	case v.CanUint():
		v.SetUint(rapid.Uint64().Draw(t, "uint"))
	case v.CanFloat():
		v.SetFloat(rapid.OneOf(rapid.SampledFrom(floats), rapid.Float64()).Draw(t, "float"))
	case kind == reflect.Interface:
		v.Set(drawValue(t, drawType(t, allLeaves, 1)))
	case kind == reflect.Pointer:
		v.Set(reflect.New(of.Elem()))
		v.Elem().Set(drawValue(t, of.Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(of, 0, 0))
		for range rapid.IntRange(0, 2).Draw(t, "length") {
			v.Set(reflect.Append(v, drawValue(t, of.Elem())))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(of))
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			v.SetMapIndex(drawValue(t, of.Key()), drawValue(t, of.Elem()))
		}
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				value.Set(drawValue(t, field.Type))
			}
		}
	}
	return v
}

func TestJSONIsWrittenAsTheStandardLibraryWritesIt(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		of := drawStruct(t, rapid.SampledFrom([][]reflect.Type{plainLeaves, plainLeaves, allLeaves}).Draw(t, "leaves"), 3)
		for _, of := range []reflect.Type{of, of, reflect.PointerTo(of), reflect.SliceOf(of), reflect.MapOf(plainLeaves[0], of)} {
			value := drawValue(t, of).Interface()
			var want bytes.Buffer
			encoder := json.NewEncoder(&want)
			encoder.SetEscapeHTML(false)
			wantErr := encoder.Encode(value)
			got, err := jsonConverter{}.Marshal(value)
			if (err == nil) != (wantErr == nil) || err == nil && string(got)+"\n" != want.String() {
				t.Fatalf("%s:\n got %s (%v)\nwant %s (%v)", of, got, err, &want, wantErr)
			}
		}
	})
}

// drawDamage changes JSON text: a field with an odd value goes in, or a byte changes.
func drawDamage(t *rapid.T, text []byte) []byte {
	at := rapid.IntRange(0, len(text)-1).Draw(t, "at")
	name := rapid.SampledFrom([]string{"id", "Id", "ID", "name", "NAME", "k", "\u212a", `\u006b`, "ab", "a-b", "A_B", "É", "-", "text", "1", "01", "-1", "other"}).Draw(t, "name")
	field := `"` + name + `": ` + rapid.SampledFrom(oddValues).Draw(t, "value")
	switch open, end := bytes.IndexByte(text[at:], '{'), bytes.IndexByte(text[at:], '}'); rapid.IntRange(0, 3).Draw(t, "damage") {
	case 0:
		return slices.Concat(text[:at+open+1], []byte(field+","), text[at+open+1:])
	case 1:
		return slices.Concat(text[:at+max(end, 0)], []byte(","+field), text[at+max(end, 0):])
	case 2:
		return []byte("{" + field + "}")
	default:
		return slices.Concat(text[:at], []byte{rapid.SampledFrom([]byte(" \x00\",:]}0e\\\xff")).Draw(t, "byte")}, text[at+1:])
	}
}

func TestAPlainTypeIsReadAsAnyOtherAndKeepsNoneOfTheBody(t *testing.T) {
	read, left := 0, 0
	testkit.Property(t, func(t *rapid.T) {
		of := drawStruct(t, plainLeaves, 2)
		of = rapid.SampledFrom([]reflect.Type{of, of, reflect.PointerTo(of), reflect.SliceOf(of), reflect.MapOf(plainLeaves[0], of)}).Draw(t, "target")
		whole, err := json.Marshal(drawValue(t, of).Interface())
		if err != nil {
			whole = []byte("{}")
		}
		for i := range 30 {
			text := whole
			for range i % 3 {
				text = drawDamage(t, text)
			}
			got, want, body := reflect.New(of), reflect.New(of), bytes.Clone(text)
			if !readPlain(body, got) {
				left++
				if !got.Elem().IsZero() {
					t.Fatalf("%s left %+v", text, got.Elem())
				}
				continue
			}
			read++
			changed := !bytes.Equal(body, text)
			clear(body)
			err := jsonConverter{}.Unmarshal(text, want.Interface())
			if err != nil { // as where two fields claim one name, which encoding/json resolves
				want = reflect.New(of)
				err = json.Unmarshal(text, want.Interface())
			}
			if changed || err != nil || !reflect.DeepEqual(got.Interface(), want.Interface()) {
				t.Fatalf("%s into %s:\n got %+v\nwant %+v (%v)", text, of, got.Elem(), want.Elem(), err)
			}
		}
	})
	if read == 0 || left == 0 {
		t.Errorf("%d bodies were read, and %d left to the full rules", read, left)
	}
}
