package interop

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// sample is a message that either side can send, and that both must read alike.
type sample struct {
	payload     any // a string or []byte
	contentType string
	headers     map[string]any
}

// scalarHeaders are those that application.yml lists for embedding.
func scalarHeaders() map[string]any {
	return map[string]any{
		"text": "grüße 世界 😀", "small": int32(-7), "large": int64(1)<<53 + 1, "ratio": 2.5, "flag": true,
	}
}

func allHeaders() map[string]any {
	headers := scalarHeaders()
	maps.Copy(headers, map[string]any{
		"empty": "", "digits": "42", "smallLong": int64(3), "bytes": []byte{0, 0xff, 'x'}, "when": time.Unix(1700000000, 0),
		"list": []any{"a", int32(1)}, "map": map[string]any{"k": "v", "n": int32(2)},
	})
	return headers
}

func (s sample) forJava() message {
	m := message{Payload: inJava(s.payload), ContentType: s.contentType, Headers: map[string]typed{}}
	for name, value := range s.headers {
		m.Headers[name] = inJava(value)
	}
	return m
}

// sendFromGo pipelines the samples, which lets the binder batch them.
func sendFromGo(t *testing.T, host *core.Host, name string, samples ...sample) {
	t.Helper()
	ctx, out := bounded(t), core.Output[any](host, name)
	for _, s := range samples {
		options := []core.SendOption{core.ContentType(s.contentType)}
		for name, value := range s.headers {
			options = append(options, core.Header(name, value))
		}
		out.SendAsync(ctx, s.payload, options...)
	}
	testkit.Must(t, out.Flush(ctx))
}

func sendFromJava(t *testing.T, java *process, name string, samples ...sample) {
	t.Helper()
	var messages []message
	for _, s := range samples {
		messages = append(messages, s.forJava())
	}
	java.send(t, name, messages...)
}

// fromGo puts what Go has received in the form that Java reports.
func fromGo(received []core.Message[[]byte]) (messages []message) {
	for _, m := range received {
		messages = append(messages, sample{m.Payload, m.ContentType, m.Headers.Map()}.forJava())
	}
	return messages
}

// checkIntact checks that each sample is among the messages, with its content type and its headers' types and values.
func checkIntact(t *testing.T, reader string, got []message, samples ...sample) {
	t.Helper()
	byPayload := map[string]message{}
	for _, m := range got {
		byPayload[m.Payload.content()] = m
	}
	for _, s := range samples {
		want := s.forJava()
		m, found := byPayload[want.Payload.content()]
		if !found {
			t.Errorf("%s has not got %.80q among %d messages", reader, want.Payload.content(), len(got))
			return
		}
		describe := func(m message) map[string]string {
			fields := map[string]string{"content type": m.ContentType}
			for name := range s.headers {
				fields[name] = m.Headers[name].Type + " " + canonical(m.Headers[name].Value)
			}
			return fields
		}
		if diff := cmp.Diff(describe(want), describe(m)); diff != "" {
			t.Errorf("%s read %.80q otherwise (-sent +read):\n%s", reader, want.Payload.content(), diff)
			return
		}
	}
}

// samplesFor makes payloads that differ from those of the other sender.
func samplesFor(sender, format string) (samples []sample) {
	headers := allHeaders()
	switch format {
	case "Embedded":
		headers = scalarHeaders()
	case "Batched", "Packed":
		// A batch has one set of properties.
		for i := range 100 {
			samples = append(samples, sample{fmt.Sprint(sender, " №", i), "text/plain", headers})
		}
		return samples
	}
	if sender == "Go" {
		// On Kafka, Spring cannot read this one from itself: it writes it raw, and reads it as JSON.
		headers["quoted"] = `"a" \ b`
	}
	return []sample{
		{sender + " grüße 世界 😀", "text/plain", headers},
		{`{"from":"` + sender + `"}`, "application/json", headers},
		{sender + " is text under JSON", "application/json", nil},
		{[]byte("\xff\x00\x80" + sender), "application/octet-stream", headers},
		{[]byte(`{"long":"` + strings.Repeat(sender, 50_000) + `"}`), "application/json;version=2", headers},
	}
}

// testFormat has each side send, and both read. What Spring reads from Spring shows that the expectations are fair.
func (s *system) testFormat(t *testing.T, java *process, format string) {
	name := "print" + format
	var received testkit.List[core.Message[[]byte]]
	host := s.startHost(t, func(h *core.Host) { consume(h, name, &received) })
	stored := map[string]string{
		"rabbit Compressed": "gzip", "rabbit Batched": "lengthHeader4", "rabbit Packed": "lengthHeader4 gzip",
		"kafka Compressed": "zstd", "kafka Embedded": "embedded",
	}[s.binder+" "+format]

	total := 0
	for _, sender := range []string{"Java", "Go"} {
		samples := samplesFor(sender, format)
		if sender == "Java" {
			sendFromJava(t, java, name, samples...)
		} else {
			sendFromGo(t, host, name, samples...)
		}
		total += len(samples)
		checkIntact(t, "Java", java.awaitAcked(t, name, total), samples...)
		checkIntact(t, "Go", fromGo(await(t, total, received.All)), samples...)
		if stored == "" {
			continue
		}
		if formats := s.formats(t, s.run+"-"+strings.ToLower(format)); formats[stored] == 0 {
			t.Errorf("%s has stored %v, and nothing as %q", sender, formats, stored)
		}
	}
	if s.binder == "kafka" && format == "Plain" {
		// Spring reserves these names, and must still read a record that has them.
		reserved := sample{"reserved names", "text/plain", map[string]any{"id": "mine", "timestamp": "noon"}}
		sendFromGo(t, host, name, reserved)
		checkIntact(t, "Java", java.awaitAcked(t, name, total+1), sample{reserved.payload, reserved.contentType, nil})
		checkIntact(t, "Go", fromGo(await(t, total+1, received.All)), reserved)
	}
}

// person mirrors Person.java.
type person struct {
	Name    string        `json:"name,omitzero"`
	Age     int           `json:"age,omitzero"`
	ID      int64         `json:"id,omitzero"`
	Score   float64       `json:"score,omitzero"`
	Active  bool          `json:"active,omitzero"`
	Balance json.Number   `json:"balance,omitzero"`
	Seen    time.Time     `json:"seen,omitzero"`
	Born    time.Time     `json:"born,omitzero"`
	Woke    time.Time     `json:"woke,omitzero"`
	Paid    time.Time     `json:"paid,omitzero"`
	Joined  time.Time     `json:"joined,omitzero"`
	Idle    time.Duration `json:"idle,omitzero"`
}

func (s *system) testJSON(t *testing.T, java *process) {
	var received testkit.List[core.Message[person]]
	host := s.startHost(t, func(h *core.Host) { consume(h, "person", &received) })
	count := 0
	// check takes the next message on both sides. Java's is the record's toString.
	check := func(what string, wantGo person, wantJava ...string) {
		t.Helper()
		count++
		if diff := cmp.Diff(wantGo, await(t, count, received.All)[count-1].Payload); diff != "" {
			t.Errorf("Go decoded %s otherwise (-want +got):\n%s", what, diff)
		}
		got := strings.TrimSuffix(java.awaitAcked(t, "person", count)[count-1].Payload.content(), "]") + ","
		for _, field := range wantJava {
			if !strings.Contains(got, field+",") {
				t.Errorf("Java decoded %s as %s, without %s", what, got, field)
			}
		}
	}

	day := time.Date(2024, 5, 1, 0, 0, 0, 0, time.UTC)
	ten := day.Add(10 * time.Hour)
	full := person{
		Name: "Zoë <世界>", Age: 25, ID: 1<<53 + 1, Score: 2.5, Active: true, Balance: "12345678901234567890.12",
		Seen: ten.Add(123456789), Paid: ten, Joined: ten.Add(time.Millisecond),
	}
	fields := []string{
		"name=Zoë <世界>", "age=25", "id=9007199254740993", "score=2.5", "active=true",
		"balance=12345678901234567890.12", "seen=2024-05-01T10:00:00.123456789Z", "paid=2024-05-01T10:00Z",
	}
	testkit.Must(t, host.Send(bounded(t), "person-out-0", full))
	check("what Go wrote", full, fields...)

	java.send(t, "person", message{Payload: typed{"Person", []byte(`{"name":"Zoë <世界>","age":25,"id":9007199254740993,
		"score":2.5,"active":true,"balance":"12345678901234567890.12","seen":"2024-05-01T10:00:00.123456789Z","born":"2024-05-01",
		"woke":"2024-05-01T10:00","paid":"2024-05-01T12:00:00+02:00","joined":1714557600001,"idle":"PT90S"}`)}})
	full.Born, full.Woke, full.Idle = day, ten, 90*time.Second
	check("what Jackson wrote", full, fields...)

	const joined = "joined=Wed May 01 10:00:00 UTC 2024"
	for _, c := range []struct {
		json string
		want person
		java []string
	}{
		{`{"age":"25","unknown":[1]}`, person{Age: 25}, []string{"age=25"}},
		{`{"age":25.0,"id":1e3}`, person{Age: 25, ID: 1000}, []string{"age=25", "id=1000"}},
		{`{"age":"","score":"2.5","name":null}`, person{Score: 2.5}, []string{"age=null", "score=2.5"}},
		{`{"active":"true","name":12.50}`, person{Active: true, Name: "12.50"}, []string{"active=true", "name=12.50"}},
		{`{"active":1,"name":false}`, person{Active: true, Name: "false"}, []string{"active=true", "name=false"}},
		{`{"seen":1714557600.5}`, person{Seen: ten.Add(time.Second / 2)}, []string{"seen=2024-05-01T10:00:00.500Z"}},
		{`{"woke":[2024,5,1,10,0],"born":[2024,5,1]}`, person{Woke: ten, Born: day}, []string{"woke=2024-05-01T10:00", "born=2024-05-01"}},
		{`{"joined":"2024-05-01T11:00:00+0100"}`, person{Joined: ten}, []string{joined}},
		{`{"joined":1714557600000,"idle":90.0}`, person{Joined: ten, Idle: 90 * time.Second}, []string{joined, "idle=PT1M30S"}},
	} {
		sendFromJava(t, java, "person", sample{payload: []byte(c.json), contentType: "application/json"})
		check(c.json, c.want, c.java...)
	}
}
