package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestRunServesAdmin(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef-for-tests"
	s := newSystem(t, `
streamhost.bindings:
  in: {destination: NAME, group: a}
  out: {destination: NAME.next}
streamhost.pipes.copy: {from: in, to: out}`, "rabbit")
	testkit.Must(t, os.WriteFile(filepath.Join(s.dir, "token"), []byte("\uFEFF"+token+"\r\n"), 0o600))
	s.command("run --admin-host example.test").start().says("need --admin").exits(exitUsage)

	for _, source := range []string{"variable", "file"} {
		run := s.command("run --admin :0")
		if source == "file" {
			run.Args = append(run.Args, "--admin-token-file", "token")
		} else {
			run.Env = append(run.Env, adminTokenVariable+"="+token)
		}
		run.start().says("running 1 pipe")
		page := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(run.log.String())
		metrics := func(token string) string {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, page+"metrics", nil)
			testkit.Must(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			testkit.Must(t, err)
			defer func() { _ = response.Body.Close() }()
			body, err := io.ReadAll(response.Body)
			testkit.Must(t, err)
			return response.Status + string(body)
		}
		if got := metrics("wrong"); !strings.HasPrefix(got, "401") {
			t.Fatalf("a wrong token got %s", got)
		}
		counts := func(restarts string) {
			want := `streamhost_plugin_restarts_total{binder="rabbit",type="rabbit"} ` + restarts
			testkit.Await(t, func() error {
				if got := metrics(token); !strings.Contains(got, want) {
					return fmt.Errorf("no %s in:\n%s", want, got)
				}
				return nil
			})
		}
		counts("0")
		if source == "variable" {
			run.signal(syscall.SIGTERM).exits(0)
		} else {
			testkit.Must(t, syscall.Kill(run.child("streamhost-rabbit"), syscall.SIGKILL))
			counts("1")
			run.signal(syscall.SIGKILL).exits(-1)
		}
		if log := run.log.String(); strings.Contains(log, token) || strings.Contains(log, adminTokenVariable) {
			t.Errorf("the log speaks of the token:\n%s", log)
		}
	}
}
