package spel

import (
	"encoding/json"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestRefusedAtCompileTime(t *testing.T) {
	for source, want := range map[string]string{
		"T(java.util.UUID).randomUUID()": "T(...)",
		"@router.pick(payload)":          "@name",
		"new java.util.Date()":           "new java.util.Date",
		"payload.id = 1":                 "assignment",
		"len(payload)":                   "len()",
		"payload.a ?? 1":                 `unexpected "?"`,
		"1 in {1}":                       `unexpected "in"`,
		"payload.id.frob()":              "frob()",
		"payload.class.name":             ".class",
		"payload.?[a > 1]":               "selection",
		"payload.![a]":                   "projection",
		"#jsonPath(payload, '$.a')":      "#jsonPath",
		"#{payload}":                     "templates",
		"2 ^ 3":                          "power",
		"orders":                         `"'orders'"`,
		"$env":                           "unknown name",
		"headers":                        "as a whole",
		" ":                              "empty",
		"payload matches '[a&&b]'":       "&&",
		"payload matches '[[:alpha:]]'":  "differently",
		"payload matches '(?=a)'":        "(?=",
		"payload matches 'a*+'":          "not supported",
		"payload matches headers['p']":   "quoted string",
		"payload.split('x*')":            "empty text",
		strings.Repeat("(", 100):         "nested",
		strings.Repeat("!", 100):         "nested",
		strings.Repeat("1", 5000):        "limit",
	} {
		_, err := Compile(source)
		if err == nil || !strings.Contains(strings.Replace(err.Error(), source, "", 1), want) {
			t.Errorf("Compile(%.40q) gave %v, want %q", source, err, want)
		}
	}
}

func TestGoAndJSONPayloads(t *testing.T) {
	type (
		uuid  [16]byte
		label string
		base  struct{ Region label }
	)
	order := struct {
		*base
		OrderID uuid `json:"order_id"`
		Level   slog.Level
		At      *time.Time
		Secret  string `json:"-"`
	}{&base{"eu"}, uuid{15: 1}, slog.LevelWarn, new(time.Unix(1, 0)), "s"}
	headers := map[string]any{"v": []byte("2.0"), "at": time.Unix(2, 0)}
	for _, c := range []struct {
		source  string
		payload any
		want    string
	}{
		{"payload.region", order, "String eu"},
		{"payload.getOrderId().toString()", order, "String 00000000-0000-0000-0000-000000000001"},
		{"payload.order_id.hashCode()", order, "Integer 1"},
		{"payload.level", order, "String WARN"},
		{"payload.at < headers.at", order, "Boolean true"},
		{"payload.secret", order, "error"},
		{"payload?.id", (*purchase)(nil), "null"},
		{"payload[2]", map[int]uint8{2: 9}, "Integer 9"},
		{"headers['v'] == '2.0' and '2.0'.equals(headers.v)", nil, "Boolean true"},
		{"payload.n", JSON("\uFEFF {\"n\":1,\"n\":1234567890123456789}\r\n"), "Long 1234567890123456789"},
		{"payload['a.b']", JSON(`{"a":{"b":1},"a\u002eb":2}`), "Integer 2"},
		{"payload.missing", JSON(`{}`), "null"},
		{"payload.n + 1", JSON(`{"n":99999999999999999999}`), "error"},
		{"payload.n", JSON(`{"n":1,"cut`), "error"},
		{"payload.n", JSON(`{"n":1} x`), "error"},
		{"payload[0]", JSON(strings.Repeat("[", 1<<20)), "error"},
		{"payload", JSON(`not json`), "String not json"},
		{"payload", JSON(`"a"`), "String a"},
		{"new String(payload)", JSON(`"a"`), `String "a"`},
	} {
		v, err := evaluate(c.source, &message{payload: c.payload, headers: headers})
		if got := describe(v, err); got != c.want {
			t.Errorf("%s = %s (%v), want %s", c.source, got, err, c.want)
		}
	}
}

func TestReshapingKeepsEveryDigit(t *testing.T) {
	const body = `{"a":99999999999999999999,"b":0.12345678901234567891,"c":{"d":[1.0]}}`
	v, err := evaluate("{a: payload.a, b: payload.b, c: payload.c}", &message{payload: JSON(body)})
	if got, _ := json.Marshal(v); err != nil || string(got) != body {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestPayloadIsReadAtMostOnce(t *testing.T) {
	for source, want := range map[string]int{"headers['k']": 0, "true or payload.paid": 0, "payload.id + payload.id": 1} {
		m := &message{payload: samplePurchase}
		if _, err := evaluate(source, m); err != nil || m.reads != want {
			t.Errorf("%s read the payload %d times, %v; want %d", source, m.reads, err, want)
		}
	}
	broken := errors.New("broken")
	if _, err := evaluate("payload", &message{err: broken}); !errors.Is(err, broken) {
		t.Errorf("got %v, want the payload's error", err)
	}
}

func TestSelector(t *testing.T) {
	for source, want := range map[string]string{
		"#root": "String ab", "#this.length()": "Integer 2", "length": "Integer 2", "hashCode() % 1000": "Integer 105",
	} {
		if got := describe(must(CompileSelector(source)).EvalKey("ab")); got != want {
			t.Errorf("%s = %s, want %s", source, got, want)
		}
	}
	if _, err := CompileSelector("payload.id"); err == nil {
		t.Error("a selector may not mention the payload")
	}
}

func TestNullIsNeitherTextNorBool(t *testing.T) {
	e := must(Compile("headers['missing']"))
	_, textErr := e.Text(&message{})
	if _, boolErr := e.Bool(&message{}); textErr == nil || boolErr == nil {
		t.Errorf("got %v and %v, want errors", textErr, boolErr)
	}
}

func TestConcurrentUse(t *testing.T) {
	e := must(Compile("payload.key + headers.n"))
	var wg sync.WaitGroup
	for _, n := range []string{"1", "2", "3", "4"} {
		wg.Go(func() {
			m := &message{payload: sampleJSON, headers: map[string]any{"n": n}}
			for range 200 {
				if got, err := e.Text(m); got != "k"+n {
					t.Errorf("got %q, %v", got, err)
				}
			}
		})
	}
	wg.Wait()
}

func FuzzExpression(f *testing.F) {
	for source := range springResults(f) {
		f.Add(source, []byte(sampleJSON))
	}
	f.Fuzz(func(t *testing.T, source string, body []byte) {
		_, err := evaluate(source, &message{payload: JSON(body), headers: sampleHeaders})
		if bug, ok := errors.AsType[runtime.Error](err); ok {
			t.Fatal(bug)
		}
	})
}

func BenchmarkEval(b *testing.B) {
	for name, c := range map[string]struct {
		source  string
		payload any
	}{
		"header": {"headers['k']", nil}, "condition": {"headers['version']=='2.0'", nil},
		"struct": {"payload.id", &samplePurchase}, "JSON": {"payload.id", sampleJSON},
	} {
		b.Run(name, func(b *testing.B) {
			e, m := must(Compile(c.source)), &message{payload: c.payload, headers: sampleHeaders}
			b.ReportAllocs()
			for b.Loop() {
				must(e.Eval(m))
			}
		})
	}
}
