package jsonschema

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/testkit"
)

func mustParse(t *testing.T, text string) format.Schema {
	s, err := parse(&format.Source{Text: text}, format.Options{MaxSize: 1 << 20, ValidateWrites: true})
	testkit.Must(t, err)
	return s
}

func TestADerivedSchemaAdmitsItsType(t *testing.T) {
	type value struct {
		At    time.Time
		Data  []byte
		List  []int
		Table map[string]int
		Next  *struct{ N int }
	}
	source, err := describe(reflect.TypeFor[value](), "")
	testkit.Must(t, err)
	for _, v := range []value{{}, {time.Now(), []byte{1}, []int{1}, map[string]int{"a": 1}, &struct{ N int }{}}} {
		text, err := format.JSON.Marshal(v)
		testkit.Must(t, err)
		_, err = mustParse(t, source.Text).AppendJSON(nil, text, "")
		testkit.Must(t, err)
	}
}

func TestARefusalNamesThePlaceAndNotTheValue(t *testing.T) {
	_, err := mustParse(t, `{"properties":{"pin":{"pattern":"^x"}}}`).AppendJSON(nil, []byte(`{"pin":"4711"}`), "")
	testkit.WantError(t, err, nil, "/pin", "pattern")
	if strings.Contains(err.Error(), "4711") {
		t.Error(err)
	}
}

func TestASchemaReadsNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "any.json")
	testkit.Must(t, os.WriteFile(path, []byte("{}"), 0o600))
	_, err := mustParse(t, `{"$ref":"file://`+filepath.ToSlash(path)+`"}`).AppendJSON(nil, []byte("1"), "")
	testkit.WantError(t, err, nil, "no such reference")
}

func TestManySmallValuesAreRefused(t *testing.T) {
	s := mustParse(t, "{}")
	for _, item := range []string{"{},", "0,", `{"a":0},`} {
		testkit.WantError(t, s.Decode([]byte("["+strings.Repeat(item, 100_000)+"{}]"), new(any)), nil, "max-message-size")
	}
	testkit.Must(t, s.Decode([]byte(`["`+strings.Repeat(`{,\"`, 100_000)+`"]`), new(any)))
}
