package main

import (
	"encoding/json"
	"encoding/xml"
	"math"
	"strings"
	"testing"
	"time"
)

func TestTally(t *testing.T) {
	for _, c := range []struct {
		name    string
		job     job
		numbers []int
		fault   string
	}{
		{"in order", job{}, []int{0, 1, 2, 3}, ""},
		{"missing", job{}, []int{0, 1, 3}, "message 2 never came"},
		{"reordered", job{}, []int{0, 2, 1, 3}, "message 1 came after 2"},
		{"reordered last", job{}, []int{0, 1, 3, 2}, "message 2 came after 3"},
		{"a duplicate in place of a loss", job{}, []int{0, 1, 1, 3}, "message 1 came twice"},
		{"a stranger", job{}, []int{0, 1, 2, 9}, "damaged"},
		{"no order promised", job{Unordered: true}, []int{3, 2, 1, 0}, ""},
		{"callers overtake each other", job{Callers: 2}, []int{1, 3, 0, 2}, ""},
		{"a caller overtakes itself", job{Callers: 2}, []int{0, 3, 1, 2}, "message 1 came after 3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.job.Size, c.job.Count = 256, 4
			tally, bodies := newTally(c.job), payloads{template: template(256), perSlab: 3}
			if _, err := tally.await(time.Millisecond); err != nil {
				t.Fatal("an empty warm-up:", err)
			}
			for _, n := range c.numbers {
				tally.got(bodies.next(n), true)
			}
			_, err := tally.await(50 * time.Millisecond)
			if (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
				t.Errorf("got %v, want %q", err, c.fault)
			}
		})
	}
}

func TestPayloads(t *testing.T) {
	for _, size := range []int{16, 256, 1 << 20} {
		body := (&payloads{template: template(size), perSlab: 1}).next(maxMessages - 1)
		var decoded order
		if err := json.Unmarshal(body, &decoded); err != nil {
			t.Fatal(err)
		}
		if len(body) != size || number(body) != maxMessages-1 || decoded.N != numberBase+maxMessages-1 {
			t.Errorf("size %d: got %d bytes, numbered %d and %d", size, len(body), number(body), decoded.N)
		}
	}
}

// at makes runs of these speeds.
func at(memory, allocations float64, rates ...int) (all []figures) {
	for _, rate := range rates {
		all = append(all, figures{Messages: 2 * rate, Seconds: 2, Memory: memory, Allocations: allocations})
	}
	return all
}

func TestRatios(t *testing.T) {
	r := record{Runs: map[string]runs{
		"RabbitMQ end to end": {
			plain:              at(50, 0, 900, 100, 600),
			batched:            at(50, 0, 3000),
			"Watermill":        at(1, 0, 50),
			"Watermill, tuned": at(1, 0, 100, 5000, 100),
			"Go CDK, tuned":    at(1, 0, 100, 200),
			"Spring, tuned":    at(400, 0, 200),
			"Raw client":       at(1, 0, 800),
		},
		"Kafka consume":          {plain: at(1, 0, 400), "Watermill": at(1, 0, 200), "Watermill, tuned": at(1, 0, 100)},
		"Memory send to handler": {plain: at(1, 2, 1)},
		"Kafka start to first message": {
			plain:           {{Messages: 1, Seconds: 0.1}},
			"Spring, tuned": {{Messages: 1, Seconds: 4}},
		},
	}}
	want := []comparison{
		{"Kafka consume", "best tuned Go peer", 2, 2.5, "Watermill"},
		{"RabbitMQ end to end", "raw client", 0.75, 0.9, "Raw client"},
		{"RabbitMQ end to end", "best tuned peer", 3, 1, "Spring, tuned"},
		{"RabbitMQ end to end", "Spring, same configuration", 3, 2, "Spring, tuned"},
		{"RabbitMQ end to end, memory", "Spring, same configuration", 8, 4, "Spring, tuned"},
		{"RabbitMQ end to end, batching", "best tuned Go peer", 20, 5, "Go CDK, tuned"},
		{"Memory send to handler, allocations", "3 a message", 1.5, 1, ""},
		{"Kafka start to first message", "Spring, same configuration", 40, 10, "Spring, tuned"},
	}
	got := r.comparisons()
	if len(got) != len(want) {
		t.Fatalf("got %+v", got)
	}
	for i, c := range got {
		c.Ratio = math.Round(c.Ratio*1e6) / 1e6
		if c != want[i] {
			t.Errorf("got %+v, want %+v", c, want[i])
		}
	}
	if text, _ := json.Marshal(got[1]); string(text) != `{"scenario":"RabbitMQ end to end","baseline":"raw client","ratio":0.75,"target":0.9}` {
		t.Errorf("results.json would have %s", text)
	}
	if err := xml.Unmarshal(chart(got), new(struct{})); err != nil {
		t.Error("the chart:", err)
	}
}

func TestEveryTargetHasItsContestants(t *testing.T) {
	for _, s := range scenarios() {
		r := runs{}
		for _, c := range s.contestants {
			r[c.name] = at(1, 1, 1)
		}
		if got := compare(s, r); len(got) != len(s.targets) || len(r) != len(s.contestants) {
			t.Errorf("%s: %d of %d targets, and %d names for %d contestants", s.name, len(got), len(s.targets), len(r), len(s.contestants))
		}
	}
}
