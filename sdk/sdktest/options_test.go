package sdktest_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

type failureCounter struct {
	testing.TB
	failures int
}

func (c *failureCounter) Errorf(string, ...any) { c.failures++ }
func (c *failureCounter) Fatalf(string, ...any) { c.failures++ }

func TestCheckOptionTables(t *testing.T) {
	spec := sdk.Spec{Name: "nats", BinderOptions: []sdk.Option{
		{Name: "token", Type: sdk.TypeText, Secret: true, Aliases: []string{"key"}, Doc: "a|b for <group> and `<name>`."},
		{Name: "pool.min", Type: sdk.TypeIgnored, Doc: "No pool."},
		{Name: "pool.max", Type: sdk.TypeIgnored, Doc: "No pool."},
	}}
	const stale = "Before\n<!-- options -->\nold\n<!-- /options -->\nAfter\n"
	const fresh = "Before\n<!-- options -->\n\n### Binder options\n\nUnder `streamhost.nats.binder`.\n\n" +
		"| Option | Type | Default | Meaning |\n|---|---|---|---|\n" +
		"| `token` (or `key`) | text, secret |  | a\\|b for \\<group> and `<name>`. |\n\n" +
		"| Option | If set | Why |\n|---|---|---|\n| `pool.min`, `pool.max` | ignored | No pool. |\n\n<!-- /options -->\nAfter\n"
	for _, c := range []struct {
		page, update, want string
		failures           int
	}{
		{stale, "", stale, 1},
		{stale, "1", fresh, 0},
		{fresh, "", fresh, 0},
		{"No markers", "1", "No markers", 1},
	} {
		t.Setenv("STREAMHOST_UPDATE", c.update)
		path, counter := filepath.Join(t.TempDir(), "nats.md"), &failureCounter{TB: t}
		if err := os.WriteFile(path, []byte(c.page), 0o600); err != nil {
			t.Fatal(err)
		}
		sdktest.CheckOptionTables(counter, spec, path)
		if got, _ := os.ReadFile(path); string(got) != c.want || counter.failures != c.failures {
			t.Errorf("%+v: got %d failures and\n%s", c, counter.failures, got)
		}
	}
}
