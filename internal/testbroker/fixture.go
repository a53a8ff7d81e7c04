package testbroker

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Binders names the binders that have a broker.
var Binders = []string{"rabbit", "kafka"}

var addressOptions = map[string]string{"rabbit": "addresses", "kafka": "brokers", "nats": "url", "redis": "url"}

// Address returns that of the shared broker for one of [Binders], or skips the test.
func Address(t testing.TB, binder string) string {
	t.Helper()
	return need(t, Variable(binder))
}

// Variable returns the environment variable with the address for one of [Binders].
func Variable(binder string) string {
	return map[string]string{"rabbit": EnvRabbit, "kafka": EnvKafka}[binder]
}

// Setting returns the key=value that gives one of [Binders] an address.
func Setting(binder, address string) string {
	return "streamhost." + binder + ".binder." + addressOptions[binder] + "=" + address
}

// FreshName returns a name for a destination or group that no other test has.
func FreshName(prefix string) string { return prefix + strings.ToLower(rand.Text()[:10]) }

// DeleteAfter removes a destination and its groups from a plugin's shared broker when the test ends.
func DeleteAfter(t testing.TB, plugin sdk.Plugin, destination string, partitions int, groups ...string) {
	t.Helper()
	options := sdk.Options{addressOptions[plugin.Spec.Name]: Address(t, plugin.Spec.Name)}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		binder, err := plugin.Open(ctx, sdk.Config{Options: options, MaxMessageBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		if err := binder.(sdk.Deleter).Delete(ctx, destination, groups, partitions); err != nil {
			t.Error(err)
		}
		if err := binder.Close(ctx); err != nil {
			t.Error(err)
		}
	})
}
