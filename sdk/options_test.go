package sdk_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

type shared struct {
	Retries int8 `option:"retries" default:"3" role:"window"`
}

type settings struct {
	shared
	Password string            `option:"password,secret" doc:"The secret."`
	Storage  string            `option:"storage" default:"on-disk" choices:"on-disk, memory"`
	Timeout  time.Duration     `option:"timeout" default:"30" unit:"1s"`
	Buffer   sdk.Size          `option:"buffer" default:"1KB"`
	Ratio    *float64          `option:"ratio"`
	Hosts    []string          `option:"hosts" default:"a, b"`
	Extra    map[string]string `option:"extra"`
	_        sdk.Ignored       `option:"pool"`
	_        sdk.Refused       `option:"transacted" default:"false" doc:"Use confirms."`
	TLS      struct {
		Enabled bool `option:"enabled" alias:"on"`
	} `option:"tls"`
	Untagged chan int
}

func TestOptionsOf(t *testing.T) {
	want := []sdk.Option{
		{Name: "retries", Type: sdk.TypeInt, Default: "3", Role: sdk.RoleWindow},
		{Name: "password", Type: sdk.TypeText, Secret: true, Doc: "The secret."},
		{Name: "storage", Type: sdk.TypeText, Default: "on-disk", Choices: []string{"on-disk", "memory"}},
		{Name: "timeout", Type: sdk.TypeDuration, Default: "30", Unit: time.Second},
		{Name: "buffer", Type: sdk.TypeSize, Default: "1KB"},
		{Name: "ratio", Type: sdk.TypeFloat},
		{Name: "hosts", Type: sdk.TypeList, Default: "a, b"},
		{Name: "extra", Type: sdk.TypeMap},
		{Name: "pool", Type: sdk.TypeIgnored},
		{Name: "transacted", Type: sdk.TypeRefused, Default: "false", Doc: "Use confirms."},
		{Name: "tls.enabled", Type: sdk.TypeBool, Aliases: []string{"tls.on"}},
	}
	if got := sdk.OptionsOf[settings](); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestMistakenDeclarationsPanic(t *testing.T) {
	for name, declare := range map[string]func() []sdk.Option{
		"type": sdk.OptionsOf[struct {
			Field chan int `option:"field"`
		}],
		"pointer to a list": sdk.OptionsOf[struct {
			Field *[]string `option:"field"`
		}],
		"misspelt secret": sdk.OptionsOf[struct {
			Field string `option:"field,secert"`
		}],
		"unit": sdk.OptionsOf[struct {
			Field time.Duration `option:"field" unit:"seconds"`
		}],
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if text := fmt.Sprint(recover()); !strings.Contains(text, `option "field"`) {
					t.Errorf("got %s", text)
				}
			}()
			declare()
		})
	}
}

func TestDecode(t *testing.T) {
	var got settings
	want := settings{
		shared: shared{3}, Storage: "on-disk", Timeout: 30 * time.Second, Buffer: 1024, Hosts: []string{"a", "b"}, Extra: map[string]string{},
	}
	if err := sdk.Options(nil).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("defaults: got %+v, %v", got, err)
	}
	options := sdk.Options{
		"password": " 0123 ", "ratio": "0", "hosts[0]": "x,y", "extra[a.b[0]]": "1", "tls.enabled": "true", "timeout": "1500ms",
	}
	want.Password, want.Ratio, want.Hosts, want.TLS.Enabled = " 0123 ", new(0.0), []string{"x,y"}, true
	want.Extra, want.Timeout = map[string]string{"a.b[0]": "1"}, 1500*time.Millisecond
	if err := options.Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeReportsEveryMistake(t *testing.T) {
	err := sdk.Options{"retries": "300", "storage": "tape", "transacted": "true"}.Decode(&settings{})
	for _, want := range []string{"retries: 300 is out of range", "one of on-disk, memory", "Use confirms."} {
		if !errors.Is(err, sdk.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want ErrInvalid with %q", err, want)
		}
	}
}

// written maps what users write to its plain form, or to "" if it is refused.
var written = map[sdk.OptionType]map[string]string{
	sdk.TypeBool:  {" Yes ": "true", "OFF": "false", "2": "", "": ""}, //nolint:gocritic // The spaces are the input under test.
	sdk.TypeInt:   {"+010": "10", "-1": "-1", "1.5": "", "1_0": "", "9223372036854775808": ""},
	sdk.TypeFloat: {"1e3": "1000", ".50": "0.5", "NaN": "", "inf": ""},
	sdk.TypeSize:  {"7": "7", "16kb": "16384", "1 MiB": "1048576", "8589934592GB": "", "1.5MB": ""},
	sdk.TypeDuration: {
		"250": "250ms", "-1": "-1ms", "5S": "5000ms", "1h30m": "5400000ms", "2d": "172800000ms", "PT0.5S": "500ms",
		"P1DT1M": "86460000ms", "1us": "0.001ms", "P": "", "P1M": "", "5 parsecs": "", "999999d": "",
	},
}

func TestNormalize(t *testing.T) {
	for optionType, cases := range written {
		for text, want := range cases {
			if got, err := (sdk.Option{Type: optionType}).Normalize(text); got != want || (err != nil) != (want == "") {
				t.Errorf("%s %q: got %q, %v; want %q", optionType, text, got, err, want)
			}
		}
	}
	if got, _ := (sdk.Option{Type: sdk.TypeText, Choices: []string{"on-disk"}}).Normalize("ON_DISK"); got != "on-disk" {
		t.Errorf("got choice %q", got)
	}
	if _, err := (sdk.Option{Type: sdk.TypeInt, Secret: true}).Normalize("hunter2"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v for a secret", err)
	}
}

func TestDurationsSurviveNormalizing(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64().Draw(t, "nanoseconds"))
		text, err := sdk.Option{Type: sdk.TypeDuration}.Normalize(want.String())
		var got settings
		if err := errors.Join(err, sdk.Options{"timeout": text}.Decode(&got)); err != nil || got.Timeout != want {
			t.Fatalf("%s became %s, %v", want, got.Timeout, err)
		}
	})
}

// FuzzNormalize checks that a plain form stays as it is, since host and binder both normalize.
func FuzzNormalize(f *testing.F) {
	for _, cases := range written {
		for text := range cases {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for optionType := range written {
			option := sdk.Option{Type: optionType, Unit: time.Second}
			if plain, err := option.Normalize(text); err == nil {
				if again, err := option.Normalize(plain); again != plain {
					t.Errorf("%s %q: %q became %q, %v", optionType, text, plain, again, err)
				}
			}
		}
	})
}
