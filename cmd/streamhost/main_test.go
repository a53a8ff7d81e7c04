package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// programs is the folder of the command and the plugins.
var programs string

func TestMain(m *testing.M) { testbuild.Main(m, &programs, testbuild.Command, testbuild.Plugins) }

func TestScripts(t *testing.T) {
	goVariables := []string{"GOCACHE", "GOMODCACHE", "GOPATH", "GOFLAGS", "GOPROXY"}
	values, err := exec.Command("go", append([]string{"env"}, goVariables...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			for i, value := range strings.Split(string(values), "\n")[:len(goVariables)] {
				env.Setenv(goVariables[i], strings.TrimSpace(value))
			}
			env.Setenv("PROGRAMS", programs)
			env.Setenv("PATH", programs+string(filepath.ListSeparator)+env.Getenv("PATH"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("TMPDIR", os.TempDir()) // the path of a socket must be short
			env.Setenv("CLOSED", closedAddress(t))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "checksum": checksum},
	})
}

// exits is the script command "exits CODE PROGRAM ARGS...".
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// checksum is the script command "checksum FILE", which sets $CHECKSUM, in capitals as some tools print it.
func checksum(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv("CHECKSUM", fmt.Sprintf("%X", sha256.Sum256([]byte(ts.ReadFile(args[0])))))
}

// closedAddress returns a loopback address that was listening a moment ago.
func closedAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}
