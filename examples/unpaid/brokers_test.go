package main

import (
	"testing"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

func TestMain(m *testing.M) { testbuild.Main(m, new(string), testbuild.Plugins) }

func TestItRunsUnchangedOnEachBinder(t *testing.T) {
	destinations := map[string][]string{
		"placed": {"place-in-0", "shop"}, "due": {"place-out-0", "expire-in-0"}, "payments": {"pay-in-0", "bank"}, "cancelled": {"expire-out-0", "warehouse"},
	}
	for profile, plugin := range map[string]*sdk.Plugin{"memory": nil, "rabbit": &rabbit.Plugin, "kafka": &kafka.Plugin} {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			settings := []string{"spring.profiles.active=" + profile}
			for prefix, bindings := range destinations { // the brokers are shared with other tests
				name := testbroker.FreshName(prefix)
				if plugin != nil {
					testbroker.DeleteAfter(t, *plugin, name, 1, "checkout", "warehouse")
				}
				for _, binding := range bindings {
					settings = append(settings, "spring.cloud.stream.bindings."+binding+".destination="+name)
				}
			}
			cfg, err := config.Load(config.Files("application.yml"), config.Set(settings...))
			if err != nil {
				t.Fatal(err)
			}
			if binder, err := cfg.BinderFor(config.Binding{}, [][]string{{"memory"}, {"rabbit"}, {"kafka"}}); binder.Type != profile {
				t.Fatalf("the profile chooses %q: %v", binder.Type, err)
			}
			if err := run(cfg, 5*time.Second); err != nil {
				t.Fatal(err)
			}
		})
	}
}
