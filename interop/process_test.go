package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
)

// typed is a value and its Java class, as in README.md.
type typed struct {
	Type  string          `json:"type"`
	Value json.RawMessage `json:"value"`
}

// inJava returns the Java value that a Go value stands for.
func inJava(value any) typed {
	if at, ok := value.(time.Time); ok {
		return typed{"Date", inJava(at.UnixMilli()).Value}
	}
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	classes := map[string]string{
		"string": "String", "int32": "Integer", "int64": "Long", "float64": "Double", "bool": "Boolean",
		"[]uint8": "byte[]", "[]interface {}": "ArrayList", "map[string]interface {}": "HashMap",
	}
	return typed{classes[fmt.Sprintf("%T", value)], text}
}

func (v typed) String() string { return v.Type + " " + string(v.Value) }

// content returns a String, or the bytes of a byte[].
func (v typed) content() string {
	var text string
	var data []byte
	if v.Type == "byte[]" && json.Unmarshal(v.Value, &data) == nil {
		return string(data)
	}
	if json.Unmarshal(v.Value, &text) == nil {
		return text
	}
	return string(v.Value)
}

type message struct {
	Payload     typed            `json:"payload"`
	ContentType string           `json:"contentType,omitempty"`
	Headers     map[string]typed `json:"headers,omitempty"`
}

type command struct {
	Op       string    `json:"op"`
	Binding  string    `json:"binding,omitempty"`
	Function string    `json:"function,omitempty"`
	Behavior string    `json:"behavior,omitempty"`
	Style    string    `json:"style,omitempty"`
	Question string    `json:"question,omitempty"`
	Messages []message `json:"messages,omitempty"`
}

type event struct {
	message
	Event, Error, Function, Behavior string
}

// process is the Spring application, or a Go program that speaks a part of its protocol.
type process struct {
	name     string
	commands *json.Encoder
	answers  chan event
	messages testkit.List[event]
	kill     func()
}

func (s *system) startJava(t *testing.T, functions []string, flags ...string) *process {
	t.Helper()
	quick := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms256m", "-Dfile.encoding=UTF-8"}
	args := slices.Concat(quick, flags, []string{"-Duser.timezone=UTC", "-jar", jar, "--spring.cloud.function.definition=" + strings.Join(functions, ";")})
	return startProcess(t, "Java", s.environ("java"), "java", args...)
}

func (s *system) startGo(t *testing.T, functions []string) *process {
	t.Helper()
	self, err := os.Executable()
	testkit.Must(t, err)
	return startProcess(t, "Go", append(s.environ("go"), memberVariable+"="+strings.Join(functions, ";")), self)
}

func startProcess(t *testing.T, name string, env []string, program string, args ...string) *process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testkit.Must(t, err)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stderr = env, log
	stdin, err := cmd.StdinPipe()
	testkit.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())

	p := &process{name: name, commands: json.NewEncoder(stdin), answers: make(chan event, 1)}
	go p.read(stdout)
	p.kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		for range p.answers { // What it printed before it died still counts.
			continue
		}
		_ = cmd.Wait()
	})
	t.Cleanup(func() {
		p.kill()
		testkit.Must(t, log.Close())
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(text))), func(line string) bool {
				return strings.HasPrefix(line, "\t")
			})
			t.Logf("%s's log:\n%s", name, strings.Join(lines, ""))
		}
	})
	p.expect(t, "ready")
	return p
}

func (p *process) read(stdout io.Reader) {
	defer close(p.answers)
	for decoder := json.NewDecoder(stdout); ; {
		var e event
		if decoder.Decode(&e) != nil {
			return
		}
		if e.Event == "message" {
			p.messages.Add(e)
		} else {
			p.answers <- e
		}
	}
}

func (p *process) expect(t *testing.T, want string) {
	t.Helper()
	select {
	case e, alive := <-p.answers:
		if !alive {
			t.Fatalf("%s has ended", p.name)
		}
		if e.Event != want {
			t.Fatalf("%s answered %s, not %s: %s", p.name, e.Event, want, e.Error)
		}
	case <-time.After(testkit.Patience):
		t.Fatalf("%s has not answered %s", p.name, want)
	}
}

func (p *process) do(t *testing.T, c command) {
	t.Helper()
	testkit.Must(t, p.commands.Encode(c))
	p.expect(t, "done")
}

func (p *process) send(t *testing.T, name string, messages ...message) {
	t.Helper()
	p.do(t, command{Op: "send", Binding: name + "-out-0", Messages: messages})
}

func (p *process) behave(t *testing.T, function, behavior string) {
	t.Helper()
	p.do(t, command{Op: "behave", Function: function, Behavior: behavior})
}

// seen lists the messages that a function has treated in one way.
func (p *process) seen(function, behavior string) (messages []message) {
	for _, e := range p.messages.All() {
		if e.Function == function && e.Behavior == behavior {
			messages = append(messages, e.message)
		}
	}
	return messages
}

func (p *process) awaitAcked(t *testing.T, function string, n int) []message {
	t.Helper()
	return await(t, n, func() []message { return p.seen(function, "ack") })
}

// memberVariable lists functions, and makes the test program a member that can be killed.
const memberVariable = "INTEROP_MEMBER"

// runMember is the Go twin of the print function and the behave command.
func runMember(functions []string) error {
	cfg, err := config.Load()
	if err != nil {
		return err
	}
	host, err := core.New(cfg)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	behaviors := map[string]string{}
	report := func(e event) error {
		mu.Lock()
		defer mu.Unlock()
		return json.NewEncoder(os.Stdout).Encode(e)
	}
	for _, name := range functions {
		behaviors[name] = "ack"
		core.Consume(host, name, func(_ context.Context, m core.Message[[]byte]) error {
			mu.Lock()
			behavior := behaviors[name]
			mu.Unlock()
			err := report(event{Event: "message", Function: name, Behavior: behavior, message: message{Payload: inJava(m.Payload)}})
			if behavior == "hang" {
				select {}
			}
			return err
		})
	}
	if err := host.Start(context.Background()); err != nil {
		return err
	}
	commands := json.NewDecoder(os.Stdin)
	for answer := "ready"; ; answer = "done" {
		if err := report(event{Event: answer}); err != nil {
			return err
		}
		var c command
		if err := commands.Decode(&c); err != nil {
			return err
		}
		mu.Lock()
		behaviors[c.Function] = c.Behavior
		mu.Unlock()
	}
}
