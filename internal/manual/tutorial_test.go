//go:build unix

package manual

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// service is the one command of the tutorial that runs until Ctrl-C.
const service = "./billing"

// TestTutorial does what the page says. A console block has commands after "$ ", each followed by
// lines that it prints, in which … stands for any text. Any other block is the file that its first line names.
func TestTutorial(t *testing.T) {
	clone, err := filepath.Abs(top)
	testkit.Must(t, err)
	bin := t.TempDir()
	r := &reader{t: t, folder: t.TempDir(), env: append(os.Environ(),
		"CLONE="+clone, "RABBIT_URL="+emptyRabbit(t), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))}

	for _, block := range fence.FindAllStringSubmatch(read(t, "docs/tutorial.md"), -1) {
		if block[1] != "console" {
			r.write(block[2])
			continue
		}
		before, commands, _ := strings.Cut("\n"+block[2], "\n$ ")
		if strings.TrimSpace(before) == "^C" {
			r.interrupt()
		}
		for step := range strings.SplitSeq(commands, "\n$ ") {
			command, shown, _ := strings.Cut(step, "\n")
			r.run(command, strings.TrimSpace(shown))
		}
	}
	r.interrupt()
}

type reader struct {
	t       *testing.T
	folder  string
	env     []string
	running *exec.Cmd
}

func (r *reader) write(text string) {
	name := regexp.MustCompile(`^(?://|#) (\w+\.\w+)\n`).FindStringSubmatch(text)
	if name == nil {
		r.t.Fatalf("this block does not start with the name of its file:\n%s", text)
	}
	testkit.Must(r.t, os.WriteFile(filepath.Join(r.folder, name[1]), []byte(text), 0o600))
}

func (r *reader) run(command, shown string) {
	r.t.Log("$", command)
	want := regexp.MustCompile("(?m)^" + strings.ReplaceAll(regexp.QuoteMeta(shown), "…", ".*") + "$")
	check := func(output *testkit.Transcript) error {
		if shown != "" && !want.MatchString(output.String()) {
			return fmt.Errorf("%s printed:\n%s\nThe page shows:\n%s", command, output, shown)
		}
		return nil
	}
	switch {
	case command == service:
		var output *testkit.Transcript
		r.running, output = r.start("exec " + command)
		testkit.Await(r.t, func() error { return check(output) })
	case strings.HasPrefix(command, "streamhost dlq list"):
		// A person types this well after the service has parked the order.
		testkit.Await(r.t, func() error { return check(r.finish(r.start(command))) })
	default:
		testkit.Must(r.t, check(r.finish(r.start(command))))
	}
}

func (r *reader) start(command string) (*exec.Cmd, *testkit.Transcript) {
	output := new(testkit.Transcript)
	cmd := exec.CommandContext(r.t.Context(), "sh", "-c", command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.folder, r.env, output, output
	testkit.Must(r.t, cmd.Start())
	return cmd, output
}

func (r *reader) finish(cmd *exec.Cmd, output *testkit.Transcript) *testkit.Transcript {
	if err := cmd.Wait(); err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return output
}

func (r *reader) interrupt() {
	if r.running == nil {
		r.t.Fatalf("the page has not started %s", service)
	}
	testkit.Must(r.t, r.running.Process.Signal(os.Interrupt))
	r.finish(r.running, r.running.Stdout.(*testkit.Transcript))
	r.running = nil
}

// emptyRabbit returns the URL of a virtual host of the test's own, since the page's names are fixed.
func emptyRabbit(t *testing.T) string {
	address, err := url.Parse(testbroker.Rabbit(t))
	testkit.Must(t, err)
	name := testbroker.FreshName("tutorial")
	manage := func(method string) {
		request, err := http.NewRequestWithContext(context.Background(), method, testbroker.RabbitAdmin(t)+"/api/vhosts/"+name, nil)
		testkit.Must(t, err)
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		if response.StatusCode >= http.StatusMultipleChoices {
			t.Fatalf("%s of the virtual host: %s", method, response.Status)
		}
	}
	manage(http.MethodPut)
	t.Cleanup(func() { manage(http.MethodDelete) })
	address.Path = "/" + name
	return address.String()
}
