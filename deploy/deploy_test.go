// Package deploy_test checks the files for operators against a running host.
package deploy_test

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"go.yaml.in/yaml/v3"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/admin"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/outbox"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/plugins/memory"
)

func read(t *testing.T, file string, into any) {
	t.Helper()
	text, err := os.ReadFile(file)
	testkit.Must(t, err)
	testkit.Must(t, yaml.Unmarshal(text, into))
}

// serve starts a host that has every kind of metric, and returns a way to get its pages.
func serve(t *testing.T) (*config.Config, func(path string) string) {
	db, err := sql.Open("pgx", testbroker.Postgres(t))
	testkit.Must(t, err)
	schema := testbroker.FreshName("deploy")
	_, err = db.Exec("CREATE SCHEMA " + schema)
	testkit.Must(t, err)
	t.Cleanup(func() {
		_, err := db.Exec("DROP SCHEMA " + schema + " CASCADE")
		testkit.Must(t, err)
		testkit.Must(t, db.Close())
	})
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set("streamhost.default-binder=memory", "streamhost.bindings.in.group=g"))
	testkit.Must(t, err)
	host, err := core.New(cfg, core.WithBinder(memory.Plugin), core.WithLogger(slog.New(slog.DiscardHandler)))
	testkit.Must(t, err)
	outbox.Output[int](outbox.New(host, outbox.Postgres(db), outbox.Tables(schema, ""), outbox.Migrate()), "out")
	core.Consume(host, "in", func(context.Context, core.Message[int]) error { return nil })
	testkit.Must(t, host.Start(t.Context()))
	t.Cleanup(func() { testkit.Must(t, host.Shutdown(context.Background())) })
	handler, err := admin.NewHandler(host, admin.Options{})
	testkit.Must(t, err)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return cfg, func(path string) string {
		response, err := server.Client().Get(server.URL + path)
		testkit.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s: %s, %v", path, response.Status, err)
		}
		return string(body)
	}
}

type rule struct {
	Record      string            `yaml:"record"`
	Expr        string            `yaml:"expr"`
	Annotations map[string]string `yaml:"annotations,omitempty"`
}

type ruleFile struct{ Groups []ruleGroup }

type ruleGroup struct {
	Name  string
	Rules []rule
}

func panelQueries(t *testing.T) (queries []rule) {
	var dashboard struct{ Panels []struct{ Targets []rule } }
	read(t, "dashboard.json", &dashboard)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, rule{Record: "panel", Expr: strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	return queries
}

func TestPromtoolAcceptsTheAlertsAndPanels(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && !testbroker.InCI() {
		t.Skip(err)
	}
	testkit.Must(t, err)
	panels := filepath.Join(t.TempDir(), "panels.yml")
	text, err := yaml.Marshal(ruleFile{[]ruleGroup{{"panels", panelQueries(t)}}})
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(panels, text, 0o600))
	for _, args := range [][]string{{"check", "rules", "alerts.yml", panels}, {"test", "rules", "testdata/alerts_test.yml"}} {
		if output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, output)
		}
	}
}

var (
	metricName = regexp.MustCompile(`streamhost_\w+`)
	labelNames = regexp.MustCompile(`by \(([^)]*)\)|(\w+)=~?"|\$labels\.(\w+)`)
)

func TestQueriesUseOnlyWhatAHostExports(t *testing.T) {
	_, get := serve(t)
	var alerts ruleFile
	read(t, "alerts.yml", &alerts)
	exported := get("/metrics")
	for _, query := range append(alerts.Groups[0].Rules, panelQueries(t)...) {
		series := regexp.MustCompile(`(?m)^` + metricName.FindString(query.Expr) + `(\{.*)`).FindStringSubmatch(exported)
		if series == nil {
			t.Errorf("no series is exported for %s", query.Expr)
			continue
		}
		for _, match := range labelNames.FindAllStringSubmatch(query.Expr+query.Annotations["summary"], -1) {
			for label := range strings.SplitSeq(strings.Join(match[1:], ""), ", ") {
				if label != "job" && !regexp.MustCompile(`[{,]`+label+`=`).MatchString(series[1]) { // Prometheus adds the job
					t.Errorf("%s has no label %q, which %s uses", series[0], label, query.Expr)
				}
			}
		}
	}
}

func TestTheDeploymentFitsAHost(t *testing.T) {
	cfg, get := serve(t)
	text, err := os.ReadFile("kubernetes.yaml")
	testkit.Must(t, err)
	probes := regexp.MustCompile(`httpGet: \{path: ([^,]+),`).FindAllSubmatch(text, -1)
	if len(probes) != 2 || !strings.Contains(get(string(probes[0][1])), `"UP"`) || !strings.Contains(get(string(probes[1][1])), `"UP"`) {
		t.Errorf("want two probes that find the host up, and got %q", probes)
	}
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Grace int `yaml:"terminationGracePeriodSeconds"`
				}
			}
		}
	}
	read(t, "kubernetes.yaml", &deployment)
	if grace := time.Duration(deployment.Spec.Template.Spec.Grace) * time.Second; grace < cfg.ShutdownGrace+10*time.Second {
		t.Errorf("Kubernetes waits %s, and the host may take %s and then close its plugins", grace, cfg.ShutdownGrace)
	}
}
