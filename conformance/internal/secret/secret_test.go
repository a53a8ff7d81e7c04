package secret

import (
	"slices"
	"testing"

	"github.com/streamhost/streamhost/sdk"
)

var declared = []sdk.Option{{Name: "url", Secret: true}, {Name: "token", Secret: true}, {Name: "properties", Type: sdk.TypeMap, Secret: true}}

func TestFindsAndReplacesOnlyTheSecret(t *testing.T) {
	for _, c := range []struct{ key, value, mark, replaced string }{
		{"url", "x://me:hunter2@localhost:1/v", "hunter2", "x://me:NEW@localhost:1/v"},
		{"url", "x://guest:guest@localhost:1", ":guest@", "x://guest:NEW@localhost:1"},
		{"url", "x://localhost:1", "", ""},
		{"token", "t0ken-value", "t0ken-value", "NEW"},
		{"properties[jaas]", `Plain required password="hunter2";`, "hunter2", `Plain required password="NEW";`},
		{"properties[timeout]", "6000", "", ""},
	} {
		options := sdk.Options{c.key: c.value}
		if marks := Marks(options, declared); c.mark == "" && len(marks) > 0 || c.mark != "" && !slices.Equal(marks, []string{c.mark}) {
			t.Errorf("%s has the marks %q", c.value, marks)
		}
		if got := Replaced(options, declared, "NEW")[c.key][c.key]; got != c.replaced {
			t.Errorf("%s became %q", c.value, got)
		}
	}
}
