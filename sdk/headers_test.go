package sdk_test

import (
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

// anyText is often not UTF-8, and sometimes needs a length of two bytes.
var anyText = rapid.Custom(func(t *rapid.T) string {
	return strings.Repeat(string(rapid.SliceOfN(rapid.Byte(), 0, 3).Draw(t, "bytes")), rapid.SampledFrom([]int{1, 1, 70}).Draw(t, "times"))
})

func headerValues(depth int) *rapid.Generator[map[string]any] {
	return rapid.MapOfN(anyText, headerValue(depth), 0, 4)
}

func headerValue(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		anyText.AsAny(), rapid.Int32().AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny(), rapid.Bool().AsAny(),
		rapid.Just[any](nil),
		rapid.Map(anyText, func(text string) any { return []byte(text) }),
		rapid.Map(rapid.Int64(), func(nanos int64) any { return time.Unix(0, nanos).UTC() }),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(headerValue(depth-1), 0, 3).AsAny(), headerValues(depth-1).AsAny())
	}
	return rapid.OneOf(kinds...)
}

// generated builds the protocol's own message, without the code under test.
func generated(values map[string]any) *pb.Headers {
	headers := &pb.Headers{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		headers.Entries = append(headers.Entries, generatedHeader(name, values[name]))
	}
	return headers
}

func generatedHeader(name string, value any) *pb.Header {
	header := &pb.Header{Name: []byte(name)}
	switch value := value.(type) {
	case string:
		header.Value = &pb.Header_Text{Text: []byte(value)}
	case []byte:
		header.Value = &pb.Header_Binary{Binary: value}
	case int32:
		header.Value = &pb.Header_Int32{Int32: value}
	case int64:
		header.Value = &pb.Header_Int64{Int64: value}
	case float64:
		header.Value = &pb.Header_Float{Float: value}
	case bool:
		header.Value = &pb.Header_Bool{Bool: value}
	case time.Time:
		header.Value = &pb.Header_Time{Time: &pb.Timestamp{Seconds: value.Unix(), Nanos: int32(value.Nanosecond())}}
	case map[string]any:
		header.Value = &pb.Header_Map{Map: generated(value)}
	case []any:
		list := &pb.Headers{}
		for _, item := range value {
			list.Entries = append(list.Entries, generatedHeader("", item))
		}
		header.Value = &pb.Header_List{List: list}
	}
	return header
}

func headersOf(t interface{ Fatal(...any) }, values map[string]any) sdk.Headers {
	headers, err := sdk.NewHeaders(values)
	if err != nil {
		t.Fatal(err)
	}
	return headers
}

func TestPackedHeadersAreTheProtocolsMessage(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		values := headerValues(2).Draw(t, "values")
		var decoded pb.Headers
		if err := proto.Unmarshal([]byte(headersOf(t, values).Packed()), &decoded); err != nil || !proto.Equal(&decoded, generated(values)) {
			t.Fatalf("protobuf read %v, %v", &decoded, err)
		}
		encoded, _ := proto.Marshal(generated(values))
		if headers, err := sdk.UnpackHeaders(string(encoded)); err != nil || !reflect.DeepEqual(headers.Map(), values) {
			t.Fatalf("unpacked %v, %v", headers, err)
		}
	})
}

func TestHeadersActLikeAMap(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		want, added := headerValues(1).Draw(t, "first"), headerValues(1).Draw(t, "second")
		length := rapid.IntRange(0, 3).Draw(t, "length")
		headers := headersOf(t, want).With(headersOf(t, added)).Without(func(name string) bool { return len(name) == length })
		maps.Copy(want, added)
		maps.DeleteFunc(want, func(name string, _ any) bool { return len(name) == length })
		if headers.Len() != len(want) || !reflect.DeepEqual(headers.Map(), want) {
			t.Fatalf("got %v, want %v", headers, want)
		}
		for name, value := range want {
			if got, ok := headers.Get(name); !ok || !reflect.DeepEqual(got, value) {
				t.Fatalf("Get(%q) = %v, %v", name, got, ok)
			}
		}
	})
}

func TestHeaderConversions(t *testing.T) {
	headers := headersOf(t, map[string]any{
		"int": 7, "wide": math.MaxInt32 + 1, "byte": uint8(1), "float": float32(0.5), "texts": []string{"a"},
		"table": map[string]int{"a": 1}, "stringer": &url.URL{Path: "p"}, "nil pointer": (*url.URL)(nil), "digits": []byte("42"),
	})
	want := map[string]any{
		"int": int32(7), "wide": int64(math.MaxInt32 + 1), "byte": int32(1), "float": 0.5, "texts": []any{"a"},
		"table": map[string]any{"a": int32(1)}, "stringer": "p", "nil pointer": nil, "digits": []byte("42"),
	}
	if !reflect.DeepEqual(headers.Map(), want) {
		t.Errorf("got %v, want %v", headers, want)
	}
	digits, _ := headers.Int("digits")
	if _, ok := headers.Int("stringer"); ok || digits != 42 || headers.Text("digits") != "42" || headers.Text("int") != "" {
		t.Error("Int or Text misread a header")
	}
}

func TestRefusedHeaderLeavesTheBuilderIntact(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	var builder sdk.HeaderBuilder
	builder.AddText("repeated", "first")
	for _, value := range []any{uint64(math.MaxUint64), struct{}{}, map[int]int{}, []any{1, func() {}}, cycle} {
		if err := builder.Add("bad", value); err == nil || !strings.Contains(err.Error(), `"bad"`) {
			t.Errorf("%T: got %v", value, err)
		}
	}
	builder.AddText("repeated", "last")
	if headers := builder.Headers(); headers.Len() != 2 || headers.Text("repeated") != "last" || builder.Headers().Len() != 0 {
		t.Errorf("got %v", headers)
	}
}

func TestBuildingAndUnpackingAgreeOnDepth(t *testing.T) {
	var value any = "leaf"
	for depth := 1; depth <= 34; depth++ {
		value = []any{value}
		values := map[string]any{"deep": value}
		_, buildErr := sdk.NewHeaders(values)
		encoded, _ := proto.Marshal(generated(values))
		if _, err := sdk.UnpackHeaders(string(encoded)); (err != nil) != (depth > 32) || (buildErr != nil) != (depth > 32) {
			t.Errorf("depth %d: got %v and %v", depth, buildErr, err)
		}
	}
}

func FuzzUnpackHeaders(f *testing.F) {
	f.Add(headersOf(f, map[string]any{"a": "b", "c": []any{1, 0.5, time.Unix(1, 2), map[string]any{"d": nil}}}).Packed())
	f.Add("\x0a\x05\x4a\x03\x0a\x09")
	f.Add("\x0a\x03\x42\x01\x80")
	f.Add("\x0a\x05\x4a\x01\xff\x10\x01")
	f.Add("\x08\x01")
	f.Fuzz(func(t *testing.T, packed string) {
		headers, err := sdk.UnpackHeaders(packed)
		if err != nil {
			return
		}
		// What the host accepts, it passes on to binders in other languages.
		var decoded pb.Headers
		if err := proto.Unmarshal([]byte(packed), &decoded); err != nil || len(decoded.GetEntries()) != headers.Len() {
			t.Fatalf("accepted %d headers where protobuf reads %d, %v", headers.Len(), len(decoded.GetEntries()), err)
		}
		if again := headersOf(t, headers.Map()); again.String() != headers.String() {
			t.Fatalf("%v became %v", headers, again)
		}
	})
}
