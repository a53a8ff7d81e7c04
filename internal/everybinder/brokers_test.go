package everybinder

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

var bin string

func TestMain(m *testing.M) { testbuild.Main(m, &bin, testbuild.Plugins) }

// binders is the table. Each entry readies a broker for one test, and returns the settings that lead to it.
var binders = map[string]func(t *testing.T, destination string) []string{
	"memory": func(*testing.T, string) []string { return nil },
	"rabbit": shared(rabbit.Plugin),
	"kafka":  shared(kafka.Plugin),
	"redis": func(t *testing.T, _ string) []string {
		return []string{"streamhost.redis.binder.url=" + testbroker.PrivateValkey(t, testbroker.Options{}).Addr()}
	},
	"nats": func(t *testing.T, _ string) []string {
		return []string{"streamhost.nats.binder.url=" + testbroker.PrivateNATS(t, testbroker.Options{}).Addr()}
	},
}

func shared(plugin sdk.Plugin) func(*testing.T, string) []string {
	return func(t *testing.T, destination string) []string {
		testbroker.DeleteAfter(t, plugin, destination, 3, destination+"-a", destination+"-b")
		return []string{testbroker.Setting(plugin.Spec.Name, testbroker.Address(t, plugin.Spec.Name))}
	}
}

// broker is one test's use of a binder.
type broker struct {
	t      *testing.T
	binder string
	// name is a fresh destination. It, and its groups name-a and name-b, are deleted after the test.
	name     string
	settings []string
	log      testkit.Transcript
}

// onEveryBinder runs a test on each binder, side by side.
func onEveryBinder(t *testing.T, test func(*testing.T, *broker)) {
	t.Parallel()
	for binder := range binders {
		t.Run(binder, func(t *testing.T) { test(t, newBroker(t, binder)) })
	}
}

func newBroker(t *testing.T, binder string) *broker {
	t.Parallel()
	b := &broker{t: t, binder: binder, name: testbroker.FreshName("every")}
	b.settings = append(binders[binder](t, b.name), "streamhost.default-binder="+binder)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(b.log.String())
		}
	})
	return b
}

// outlivesHosts reports whether hosts share the broker. Each has a memory broker of its own.
func (b *broker) outlivesHosts() bool { return b.binder != "memory" }

// host returns one that has not started, and that shuts down with the test. In
// its configuration, which lies under streamhost, NAME stands for the broker's name.
func (b *broker) host(yaml string, options ...core.Option) *core.Host {
	b.t.Helper()
	yaml = "streamhost:" + strings.ReplaceAll(strings.ReplaceAll("\n"+yaml, "\n", "\n  "), "NAME", b.name)
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.YAML(yaml), config.Set(b.settings...))
	testkit.Must(b.t, err)
	host, err := core.New(cfg, append([]core.Option{core.WithLogger(slog.New(slog.NewTextHandler(&b.log, nil)))}, options...)...)
	testkit.Must(b.t, err)
	b.t.Cleanup(func() {
		if err := host.Shutdown(context.Background()); err != nil {
			b.t.Error(err)
		}
	})
	return host
}

// start is host, followed by register and the start.
func (b *broker) start(yaml string, register func(*core.Host), options ...core.Option) *core.Host {
	b.t.Helper()
	host := b.host(yaml, options...)
	register(host)
	testkit.Must(b.t, host.Start(b.t.Context()))
	return host
}

// await returns a list's items once it has at least so many.
func await[T any](t *testing.T, list *testkit.List[T], count int) []T {
	t.Helper()
	testkit.Eventually(t, "too few messages have arrived", func() bool { return list.Len() >= count })
	return list.All()
}

// status describes one of a host's bindings.
func status(host *core.Host, name string) (found core.BindingStatus) {
	for _, b := range host.Bindings() {
		if b.Name == name {
			found = b
		}
	}
	return found
}

// parked waits until an input has parked so many messages, and gives each a verdict.
func parked(t *testing.T, host *core.Host, input string, count int64, verdict core.Verdict) (all []core.ParkedMessage) {
	t.Helper()
	testkit.Eventually(t, "too few messages are parked", func() bool { return status(host, input).Parked >= count })
	testkit.Must(t, host.VisitParked(t.Context(), input, func(m core.ParkedMessage) (core.Verdict, error) {
		all = append(all, m)
		return verdict, nil
	}))
	return all
}
