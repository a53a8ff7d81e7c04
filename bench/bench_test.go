package main

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
	"github.com/streamhost/streamhost/internal/testkit"
)

// at makes runs of these speeds.
func at(rates ...int) (all []figures) {
	for _, rate := range rates {
		all = append(all, figures{Messages: 2 * rate, Seconds: 2, CPU: 1, Memory: 120, Start: 6})
	}
	return all
}

func TestResults(t *testing.T) {
	const name = "Kafka process, 0 ms"
	r := newRecord()
	r.merge(name, runs{streamhost: at(1), "franz-go": at(800), "Watermill": at(100, 5000, 100), "Go CDK": at(9000), "Spring": at(100, 300)})
	r.merge(name, runs{streamhost: at(900, 100, 600), "Go CDK": nil})
	r.merge("Kafka growth", runs{streamhost: at(1), "ten times the messages": at(20)})
	got, err := json.Marshal(r.comparisons())
	testkit.Must(t, err)
	want := `[{"scenario":"Kafka process, 0 ms","baseline":"best tuned framework, without Go CDK","ratio":3,"target":2},` +
		`{"scenario":"Kafka process, 0 ms","baseline":"franz-go","ratio":0.75,"target":1},` +
		`{"scenario":"Kafka process, 0 ms, memory under load","baseline":"60 MiB","ratio":0.5,"target":1},` +
		`{"scenario":"Kafka growth, ten times the messages","baseline":"ten times the CPU of a tenth","ratio":0.5,"target":1}]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	old, err := os.ReadFile(pageFile)
	testkit.Must(t, err)
	page, err := r.page(string(old))
	testkit.Must(t, err)
	for _, part := range []string{"## Method", "| streamhost | 600 (100 to 900) |", "| Go CDK **failed** |"} {
		if strings.Count(page, part) != 1 {
			t.Errorf("the page should have %q once:\n%s", part, page)
		}
	}
	if again, _ := r.page(page); again != page {
		t.Error("a second writing changes the page")
	}
}

func TestEveryTargetHasItsContestants(t *testing.T) {
	for _, s := range scenarios() {
		r := runs{}
		for _, c := range s.contestants {
			r[c.name] = at(1)
			if c.Feature == work.LoneCommits {
				r[c.name][0].Latency = 1
			}
			keys := map[string]bool{}
			for _, pair := range c.settings() {
				key, _, _ := strings.Cut(pair, "=")
				if keys[key] {
					t.Errorf("%s: %s sets %s twice", s.name, c.name, key)
				}
				keys[key] = true
			}
			if work.Customers%max(1, c.Callers) != 0 {
				t.Errorf("%s: the callers of %s share keys", s.name, c.name)
			}
		}
		if got := compare(s, r); len(got) != len(s.targets) || len(r) != len(s.contestants) {
			t.Errorf("%s: %d of %d targets, and %d names for %d contestants", s.name, len(got), len(s.targets), len(r), len(s.contestants))
		}
	}
}

func TestBudget(t *testing.T) {
	if got := estimate(scenarios(), 1); got > 22*time.Minute {
		t.Errorf("a whole run would take %s", got)
	}
}

func TestLinkDelaysAndAdvertisesItself(t *testing.T) {
	broker, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer broker.Close()
	go func() {
		if conn, err := broker.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 1))
			_, _ = conn.Write(advertised(broker.Addr().String()))
			_ = conn.Close()
		}
	}()
	c, p := base(work.Kafka, work.Publish), &place{}
	defer p.close()
	c.Address, c.RoundTrip = broker.Addr().String(), 30*time.Millisecond
	address, err := p.connect(c)
	testkit.Must(t, err)
	conn, err := net.Dial("tcp", address)
	testkit.Must(t, err)
	defer conn.Close()
	began := time.Now()
	_, err = conn.Write([]byte{0})
	testkit.Must(t, err)
	got, err := io.ReadAll(conn)
	testkit.Must(t, err)
	if took := time.Since(began); took < c.RoundTrip || string(got) != string(advertised(address)) {
		t.Errorf("got %q after %s", got, took)
	}
}
