package convert

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

type plainOrder struct {
	Text  string
	Count int
	Bytes []byte
	At    time.Time
	Tags  map[string][]float64
	Next  *plainOrder
}

func TestOnlyStructsWithoutDecodersOrAnyArePlain(t *testing.T) {
	for value, want := range map[reflect.Type]bool{
		reflect.TypeFor[plainOrder]():                            true,
		reflect.TypeFor[[]byte]():                                false,
		reflect.TypeFor[struct{ V map[string][]any }]():          false,
		reflect.TypeFor[struct{ V *[1]json.RawMessage }]():       false,
		reflect.TypeFor[struct{ V struct{ json.RawMessage } }](): false,
	} {
		if isPlainStruct(value) != want {
			t.Errorf("%s: want %t", value, want)
		}
	}
}

func TestAPlainStructIsReadAsAnyOtherAndKeepsNoneOfTheBody(t *testing.T) {
	values := []string{`"a"`, `"7"`, `"YQ=="`, `7`, `1.5`, `null`, `[]`, `"2027-01-04T00:00:00Z"`, `{"k":[1,"2"]}`, `{"k":[1]}`, `{"text":"b"}`, `{`}
	converter, err := NewRegistry().For("application/json")
	if err != nil {
		t.Fatal(err)
	}
	testkit.Property(t, func(t *rapid.T) {
		field := rapid.Custom(func(t *rapid.T) string {
			name := rapid.SampledFrom([]string{"Text", "count", "Bytes", "At", "Tags", "Next", "other"}).Draw(t, "name")
			return fmt.Sprintf("%q:%s", name, rapid.SampledFrom(values).Draw(t, "value"))
		})
		text := "{" + strings.Join(rapid.SliceOfN(field, 0, 3).Draw(t, "fields"), ",") + "}"
		var got, want plainOrder
		body := []byte(text)
		gotErr, wantErr := converter.Unmarshal(body, &got), jsonConverter{}.Unmarshal([]byte(text), &want)
		changed := string(body) != text
		clear(body)
		if changed || (gotErr == nil) != (wantErr == nil) || gotErr == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: got %+v (%v), want %+v (%v)", text, got, gotErr, want, wantErr)
		}
	})
}
