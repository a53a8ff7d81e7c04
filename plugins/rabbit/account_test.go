package rabbit_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// manage calls the management API of the shared broker.
func (f *fixture) manage(method, path string, body any) {
	f.Helper()
	defer http.DefaultClient.CloseIdleConnections()
	request := must(http.NewRequest(method, testbroker.RabbitAdmin(f)+"/api/"+path, bytes.NewReader(must(json.Marshal(body))(f))))(f)
	response := must(http.DefaultClient.Do(request))(f)
	check(f, response.Body.Close())
	if response.StatusCode >= 300 {
		f.Fatalf("%s %s: %s", method, path, response.Status)
	}
}

// setPolicy applies to the queues whose names start with the pattern.
func (f *fixture) setPolicy(pattern string, definition map[string]any) {
	f.manage("PUT", "policies/%2F/"+f.name, map[string]any{"pattern": "^" + pattern, "apply-to": "queues", "definition": definition})
	f.Cleanup(func() { f.manage("DELETE", "policies/%2F/"+f.name, nil) })
}

// as returns a fixture whose binder logs in as a new user, with the password as it is written in the address.
func (f *fixture) as(password, written, configure, write, read string) *fixture {
	user := "user-" + rand.Text()[:10]
	f.manage("PUT", "users/"+user, map[string]any{"password": password, "tags": ""})
	f.Cleanup(func() { f.manage("DELETE", "users/"+user, nil) })
	f.manage("PUT", "permissions/%2F/"+user, map[string]any{"configure": configure, "write": write, "read": read})
	other := *f
	other.binder = openBinder(f, sdk.Options{"addresses": user + ":" + written + "@" + must(url.Parse(testbroker.Rabbit(f)))(f).Host})
	return &other
}

func TestAPasswordMayBeURLEncoded(t *testing.T) {
	f := shared(t)
	for _, password := range []string{"p@ss/word", "p%40ss%2Fword"} {
		f.as(password, "p%40ss%2Fword", ".*", ".*", ".*").producer(nil, group).send(texts("a")...)
	}
}

// These are the permissions that the manual lists.
func TestTheLeastRights(t *testing.T) {
	for name, options := range map[string]sdk.Options{"classic": nil, "quorum": {"quorum.enabled": "true", "dlq-quorum.enabled": "true"}} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			exchange, own, delays := "^"+f.name+"$", "^"+f.name+`\.g([.-].*)?$`, "^"+f.name+`\.delay[.-]`
			input := f.as("p", "p", exchange+"|"+own, own, exchange+"|"+own)
			output := f.as("p", "p", exchange, exchange, "^$")
			delayer := f.as("p", "p", exchange+"|"+delays, exchange+"|"+delays, delays)
			repairer := f.as("p", "p", own, own+`|^amq\.default$`, own)

			in := input.consumer(options)
			output.producer(nil).send(texts("a", "b")...)
			in.settle(sdk.Park, in.expect("a", "b")...)
			wantEqual(t, in.backlog(), int64(0))
			wantDelay(in, delayer.producer(nil), 50*time.Millisecond)
			parked := repairer.parked(options)
			parked.settle(sdk.Replay, parked.expect("a", "b")[1])
			parked.close()
			in.expect("b")
			f.wantCount(f.dlq, 1)

			_, err := f.as("p", "p", ".*", ".*", exchange).binder.BindConsumer(f.ctx, f.consumerSpec(options))
			testkit.WantError(t, err, sdk.ErrInvalid, "not allowed to read")
		})
	}
}
