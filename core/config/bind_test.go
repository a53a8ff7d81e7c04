package config_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

type shop struct {
	Name, Code, Kept string
	Pool             *string
	PoolSize         uint8
	Open             bool
	Share            float64
	Timeout          time.Duration
	Limit            sdk.Size
	Level            slog.Level
	Secret           netip.Addr
	Renamed          int `koanf:"old.name"`
	Tags             []string
	Ports            []int
	Labels           map[string]string
	Depots           []depot
	Regions          map[string]depot
	Absent           *depot
}

type depot struct {
	City     string
	MaxLoads int
}

func TestBindFollowsProfilesPlaceholdersAndVariables(t *testing.T) {
	cfg, err := config.Load(config.Profiles("prod"), config.Set("my-shop.ports=80, 443"), config.YAML(`
my-shop:
  name: ${OWNER}'s
  code: 0123
  open: on
  share: 0.5
  timeout: 1500
  limit: 2KB
  level: warn
  old.name: 7
  tags: [a, b, c]
  ports: [1, 2, 3]
  labels: {app.kubernetes.io: x, Tier: y}
  depots: [{city: Oslo}, {city: Rome}]
  regions.northWest: {city: Bergen, max-loads: 1}
  unknown: ${NOT_SET}
---
spring.config.activate.on-profile: prod
myShop: {tags: [z], depots: [{max_loads: 3}], labels.extra: w}
---
spring.config.activate.on-profile: test
my-shop.code: other
`), config.Environ([]string{"OWNER=Ann", "MY_SHOP_POOL_SIZE=12", "MYSHOP_REGIONS_NORTHWEST_MAXLOADS=2"}))
	testkit.Must(t, err)
	got := shop{Kept: "default", Name: "default"}
	testkit.Must(t, cfg.Bind("my-shop", &got))
	want := shop{
		Name: "Ann's", Code: "0123", Kept: "default", PoolSize: 12, Open: true, Share: 0.5, Timeout: 1500 * time.Millisecond, Limit: 2048,
		Level: slog.LevelWarn, Renamed: 7, Tags: []string{"z"}, Ports: []int{80, 443}, Depots: []depot{{MaxLoads: 3}},
		Labels: map[string]string{"app.kubernetes.io": "x", "Tier": "y", "extra": "w"}, Regions: map[string]depot{"northWest": {"Bergen", 2}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	var one time.Duration
	if err := cfg.Bind("my-shop.timeout", &one); err != nil || one != want.Timeout {
		t.Errorf("one value is %v, %v", one, err)
	}
	testkit.WantError(t, cfg.Bind("my-shop", got), nil, "pointer")
}

func TestBindNamesEachFault(t *testing.T) {
	for text, want := range map[string]string{
		"pool-size: 256":       "out of range",
		"pool-size: -1":        "out of range",
		"pool-size: 2.9":       "whole number",
		"timeout: soon":        "duration",
		"name: '${NOT_SET}'":   "NOT_SET",
		"name: [a, b]":         "one value",
		"absent: x":            "keys with values",
		"tags: {a: b}":         "a list",
		"'tags[2000000]': x":   "lacks item [0]",
		"secret: h1dden-value": "netip.Addr",
	} {
		cfg, err := config.Load(config.Environ(nil), config.YAML("shop: {"+text+"}"))
		testkit.Must(t, err)
		err = cfg.Bind("shop", &shop{})
		testkit.WantError(t, err, nil, "YAML:1", "shop.", want)
		if strings.Contains(err.Error(), "h1dden") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

// vault is a koanf provider of both kinds, and a parser.
type vault struct {
	values map[string]any
	err    error
	reads  int
}

func (v *vault) Read() (map[string]any, error)          { v.reads++; return v.values, v.err }
func (v *vault) ReadBytes() ([]byte, error)             { return json.Marshal(v.values) }
func (v *vault) Marshal(map[string]any) ([]byte, error) { return nil, errors.ErrUnsupported }
func (v *vault) Unmarshal(text []byte) (values map[string]any, err error) {
	return values, json.Unmarshal(text, &values)
}

func TestProvidersLieBetweenFilesAndVariables(t *testing.T) {
	first := &vault{values: map[string]any{
		"spring.profiles.active": "prod", "team": "h1dden",
		"shop": map[string]any{"name": "first", "code": "first", "kept": "${OWNER}", "timeout": 90 * time.Second, "tags": []string{}},
	}}
	second := &vault{values: map[string]any{
		"spring.config.activate.on-profile": "prod",
		"shop":                              map[string]any{"name": "second", "limit": 25_000_000, "depots": []any{map[string]any{"city": "Oslo"}}},
	}}
	inactive := &vault{values: map[string]any{"spring.config.activate.on-profile": "test", "shop.name": "inactive"}}
	cfg, err := config.Load(
		config.Provider("vault", first, nil), config.Provider("consul", second, second), config.Provider("etcd", inactive, nil),
		config.YAML("shop: {name: file, tags: [a]}\nstreamhost.bindings.in.group: ${team}"), config.Environ([]string{"SHOP_CODE=variable", "OWNER=Ann"}))
	testkit.Must(t, err)
	var got shop
	testkit.Must(t, cfg.Bind("shop", &got))
	want := shop{Name: "second", Code: "variable", Kept: "Ann", Timeout: 90 * time.Second, Limit: 25_000_000, Tags: []string{}, Depots: []depot{{City: "Oslo"}}}
	if !reflect.DeepEqual(got, want) || first.reads != 1 {
		t.Errorf("after %d reads\n got %+v\nwant %+v", first.reads, got, want)
	}
	var group string
	testkit.Must(t, cfg.Bind("streamhost.bindings.in.group", &group))
	if shown, _ := json.Marshal(cfg.Summary()); group != "h1dden" || strings.Contains(string(shown), group) {
		t.Errorf("the group is %q, and the summary %s", group, shown)
	}
	sealed := errors.New("sealed")
	_, err = config.Load(config.NoSearch(), config.Provider("vault", &vault{err: sealed}, nil))
	testkit.WantError(t, err, sealed, "vault")
}

func TestABinderGetsOnlyTheBundlesThatItNames(t *testing.T) {
	cfg, err := config.Load(config.Environ([]string{"SPRING_SSL_BUNDLE_PEM_MY_BROKER_KEYSTORE_PRIVATE_KEY=key.pem"}), config.YAML(`
streamhost.x.binder.ssl.bundle: my-broker
spring.ssl.bundle:
  watch.file.quiet-period: 1s
  pem.my-broker.keystore.certificate: client.pem
  jks.web.keystore: {location: web.p12, password: "${NOT_SET}"}
`))
	testkit.Must(t, err)
	binder, err := cfg.BinderFor(config.Binding{}, [][]string{{"x"}})
	testkit.Must(t, err)
	options, warnings, err := binder.Options(sdk.Spec{
		Name: "x", Prefixes: []string{keystore.BundlePrefix}, BinderOptions: append(keystore.BundleOptions(), sdk.Option{Name: "ssl.bundle", Type: sdk.TypeText}),
	})
	testkit.Must(t, err)
	stores, err := keystore.Bundle(options, options["ssl.bundle"])
	if err != nil || len(options) != 3 || warnings != nil || stores.Key.Location != "client.pem" || stores.Key.PrivateKey != "key.pem" {
		t.Errorf("options %v, warnings %q, stores %+v, error %v", options, warnings, stores, err)
	}
}
