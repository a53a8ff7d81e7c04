package outbox_test

import (
	"context"
	"database/sql"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

// The rows are committed before their group exists, which makes them unroutable on RabbitMQ.
func TestFromAnOutboxToAnInboxThroughABroker(t *testing.T) {
	t.Parallel()
	for _, plugin := range []sdk.Plugin{rabbit.Plugin, kafka.Plugin} {
		binder := plugin.Spec.Name
		t.Run(binder, func(t *testing.T) {
			t.Parallel()
			r, destination := onPostgres(t, freshPostgres(t)), testbroker.FreshName("outbox")
			testbroker.DeleteAfter(t, plugin, destination, 1, destination)
			settings := []string{
				"default-binder=" + binder, testbroker.Setting(binder, testbroker.Address(t, binder)),
				"bindings.out.destination=" + destination, "bindings.in.destination=" + destination, "bindings.in.group=" + destination,
			}
			r.instance(r.hostOn(plugin, settings...)).started().commit(append(numbered("a", 20), numbered("b", 20)...)...)
			r.awaitCount("streamhost_outbox WHERE state = 0", 0)

			var handled testkit.List[string]
			reader := r.instance(r.hostOn(plugin, settings...))
			outbox.Consume(reader.box, "in", func(_ context.Context, _ *sql.Tx, m core.Message[[]byte]) error {
				handled.Add(string(m.Payload))
				return nil
			})
			reader.started()
			r.awaitCount("streamhost_inbox", 40)
			equal(t, append(ofKey(handled.All(), "a"), ofKey(handled.All(), "b")...), append(numbered("a", 20), numbered("b", 20)...))
		})
	}
}

func TestARowThatIsSetAsideShowsInHealthAndMetrics(t *testing.T) {
	t.Parallel()
	r := onPostgres(t, freshPostgres(t))
	r.broker.judge(refusing(sdk.ErrTooLarge, "a1"))
	i := r.start()
	i.commit("a1", "a2")
	handler, err := admin.NewHandler(i.host, admin.Options{})
	must(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()
	for path, wanted := range map[string][]string{
		"/actuator/health": {`"outbox:streamhost_outbox"`, `"backlog":2,"setAside":1`, "are set aside"},
		"/metrics": {
			`streamhost_outbox_backlog_messages{outbox="streamhost_outbox"} 2`, `streamhost_outbox_set_aside_messages{outbox="streamhost_outbox"} 1`,
			"streamhost_outbox_oldest_age_seconds{",
		},
	} {
		for _, text := range wanted {
			testkit.Eventually(t, path+" to have "+text, func() bool {
				response, err := server.Client().Get(server.URL + path)
				must(t, err)
				defer response.Body.Close()
				body, err := io.ReadAll(response.Body)
				must(t, err)
				return response.StatusCode == http.StatusOK && strings.Contains(string(body), text)
			})
		}
	}
	testkit.Eventually(t, "the output to stall", func() bool { return strings.Contains(i.host.Bindings()[0].Stall, "set aside") })
}
