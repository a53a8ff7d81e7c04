package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestRunServesAdmin(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef-for-tests"
	s := newSystem(t, `
streamhost.bindings:
  in: {destination: NAME, group: a}
  out: {destination: NAME.next}
streamhost.pipes.copy: {from: in, to: out}`, "rabbit")
	check(t, os.WriteFile(filepath.Join(s.dir, "token"), []byte("\uFEFF"+token+"\r\n"), 0o600))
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
			check(t, err)
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			check(t, err)
			defer func() { _ = response.Body.Close() }()
			body, err := io.ReadAll(response.Body)
			check(t, err)
			return response.Status + string(body)
		}
		if got := metrics("wrong"); !strings.HasPrefix(got, "401") {
			t.Fatalf("a wrong token got %s", got)
		}
		counts := func(restarts string) {
			want := `streamhost_plugin_restarts_total{binder="rabbit",type="rabbit"} ` + restarts
			for deadline := time.Now().Add(patience); !strings.Contains(metrics(token), want); time.Sleep(20 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("no %s in:\n%s", want, metrics(token))
				}
			}
		}
		if counts("0"); source == "variable" {
			run.signal(syscall.SIGTERM).exits(0)
		} else {
			check(t, syscall.Kill(run.child("streamhost-rabbit"), syscall.SIGKILL))
			counts("1")
			run.signal(syscall.SIGKILL).exits(-1)
		}
		if log := run.log.String(); strings.Contains(log, token) || strings.Contains(log, adminTokenVariable) {
			t.Errorf("the log speaks of the token:\n%s", log)
		}
	}
}
