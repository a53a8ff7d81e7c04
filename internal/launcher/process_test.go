package launcher

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

func (f *fixture) socketFolder() string { return f.connection.(*child).folder }

func isGone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, os.ErrNotExist)
}

func TestFailedStartsSayWhy(t *testing.T) {
	for role, want := range map[string]string{
		"crash":                                  `exit status 3, after writing "libbroker.so is missing"`,
		"print Welcome!":                         `printed "Welcome!" instead of the handshake`,
		"print " + strings.Repeat("\xff", 9_000): "instead of the handshake",
		"print 1|2|unix|s|grpc":                  "speaks version 2 of the protocol",
		"print 1|1|unix|s|netrpc":                "over netrpc",
		"print 1|1|unix|s|grpc":                  "other users may reach",
	} {
		_, err := Start(testContext(t), manifest(role), new(logBook).logger())
		wantError(t, err, want)
	}
}

func TestHandshakeMustLeadToAPrivateConnection(t *testing.T) {
	for _, c := range []struct {
		line     string
		tls, yes bool
	}{
		{"1|1|tcp|127.0.0.1:1|grpc|certificate", true, true},
		{"1|1|tcp|127.0.0.1:1|grpc|certificate", false, false},
		{"1|1|tcp|127.0.0.1:1|grpc|", true, false},
		{"1|1|tcp|0.0.0.0:1|grpc|certificate", true, false},
		{"1|1|unix|folder/../s|grpc", false, false},
		{"1|1|unix|folder/s|grpc", false, true},
	} {
		set(t, &mutualTLS, c.tls)
		if _, err := checkHandshake(c.line, "folder"); (err == nil) != c.yes {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestHangingHandshake(t *testing.T) {
	book := &logBook{}
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	failed := make(chan error)
	go func() {
		_, err := Start(ctx, manifest("hang"), book.logger())
		failed <- err
	}()
	book.await(t, "plugin-dir")
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
	if folder := regexp.MustCompile(`line="\d+ (.*)"`).FindStringSubmatch(book.String())[1]; !isGone(folder) {
		t.Errorf("%s is left", folder)
	}

	set(t, &startTimeout, 4*moment)
	_, err := Start(testContext(t), manifest("hang"), book.logger())
	wantError(t, err, "did not complete the handshake within 200ms")
}

func TestFileThatIsNoProgram(t *testing.T) {
	m := manifest("plugin")
	m.Command = filepath.Join(t.TempDir(), "binder.exe")
	check(t, os.WriteFile(m.Command, []byte("text"), 0o700))
	_, err := Start(testContext(t), m, nil)
	wantError(t, err, "is it a program for")
}

func TestMutualTLS(t *testing.T) {
	set(t, &mutualTLS, true)
	f := scriptedPlugin(t)
	f.roundTrip()
	t.Setenv(wire.AttachVariable, "scripted="+f.connection.(*child).client.ReattachConfig().Addr.String())
	if stranger, err := Start(f.ctx, manifest("plugin"), f.book.logger()); err == nil {
		stranger.Kill()
		t.Error("a client without the certificate got in")
	}
}

func TestLogsReachTheHost(t *testing.T) {
	f := open(t, manifest("plugin"), sdk.Options{"able": "true"})
	check(t, f.binder.(sdk.Pinger).Ping(f.ctx))
	f.book.await(t, "level=WARN msg=\"slow \ufffd\" node=7 link.wait=1s link.up=true link.load=0.5\n")
	f.book.await(t, `line="on stdout"`)
	if strings.Contains(f.book.String(), "too quiet") {
		t.Error("a debug record was logged")
	}
}

func FuzzOutput(f *testing.F) {
	f.Add("{\"level\":\"ERROR+2\",\"msg\":\"m\",\"a\":{\"b\":[1,null]}}\n{\"msg\":7}\n{\npanic: x\n\ngoroutine 1")
	f.Fuzz(func(t *testing.T, text string) {
		book := &logBook{}
		(&output{log: book.logger()}).read(strings.NewReader(text + "\n" + `{"msg":"last","level":"warn"}`))
		if !strings.Contains(book.String(), "level=WARN msg=last") {
			t.Errorf("a record was lost after %q", text)
		}
	})
}

func TestPanicReachesTheLogAndFailsBindings(t *testing.T) {
	f := scriptedPlugin(t)
	consumer, producer := f.consumer(""), f.producer("hold")
	held := f.send(producer, texts("a", "b")...)
	_, bindErr := f.binder.BindProducer(f.ctx, sdk.ProducerSpec{Destination: "panic"})
	<-f.Done()
	_, receiveErr := consumer.Receive(f.ctx, wide)
	for _, err := range []error{bindErr, receiveErr, f.outcomes(held)[1], consumer.Close(f.ctx), producer.Close(f.ctx)} {
		wantError(t, err, "panic: a bug in the binder")
	}
	if !regexp.MustCompile(`level=ERROR msg="the binder program crashed".*scripted_test.go:\d+`).MatchString(f.book.String()) {
		t.Error("the log has no stack")
	}
	if !isGone(f.socketFolder()) {
		t.Error("the socket's folder is left")
	}
}

func TestStopWaitsForASlowFlush(t *testing.T) {
	t.Parallel()
	f := open(t, manifest("plugin"), sdk.Options{"flush": "5s"})
	consumer := f.consumer("")
	check(t, f.binder.Close(f.ctx))
	if !regexp.MustCompile(`consumer closed.*\n.*binder closed`).MatchString(f.book.String()) {
		t.Error("the plugin did not close its consumer and then its binder")
	}
	wantError(t, f.Err(), "exit status 0")
	_, err := consumer.Receive(f.ctx, wide)
	wantError(t, err, "the binder was closed")
	check(t, f.Stop(f.ctx))
}

func TestPluginSeesOnlyItsOwnEnvironment(t *testing.T) {
	t.Setenv("LISTED", "passed-on")
	t.Setenv("DATABASE_PASSWORD", "hunter2")
	m := manifest("plugin")
	m.Env = append(m.Env, "LISTED", "UNSET")
	f := open(t, m, sdk.Options{"password": "swordfish"})
	f.book.await(t, "LISTED=passed-on")
	// The log holds the plugin's whole environment.
	seen := f.book.String() + fmt.Sprint(f.connection.(*child).cmd.Args)
	for _, secret := range []string{"hunter2", "swordfish", "UNSET"} {
		if strings.Contains(seen, secret) {
			t.Errorf("%s is in the plugin's environment or arguments", secret)
		}
	}
}

func TestRunByHand(t *testing.T) {
	text, err := command(t, "plugin").CombinedOutput()
	if err == nil || !strings.Contains(string(text), "This is the scripted binder for streamhost") {
		t.Errorf("got %v and %s", err, text)
	}
	var spec sdk.Spec
	check(t, json.Unmarshal(must(command(t, "plugin", "--describe").Output())(t), &spec))
	if !reflect.DeepEqual(spec, testSpec) {
		t.Errorf("got %+v", spec)
	}
}

// launchByHand starts a plugin as a host would, up to its handshake.
func launchByHand(t *testing.T) (stdin io.Closer, wait func() error, folder string) {
	folder = must(os.MkdirTemp(wire.SocketRoot(), "test"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	cmd := command(t, "plugin")
	cmd.Env = append(cmd.Env, "STREAMHOST_PLUGIN=binder", "PLUGIN_UNIX_SOCKET_DIR="+folder)
	stdin, stdout := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	check(t, cmd.Start())
	must(bufio.NewReader(stdout).ReadString('\n'))(t)
	return stdin, cmd.Wait, folder
}

func TestPluginExitsWhenItsHostDiesBeforeConnecting(t *testing.T) {
	stdin, wait, folder := launchByHand(t)
	check(t, stdin.Close())
	check(t, wait())
	if !isGone(folder) {
		t.Error("the socket's folder is left")
	}
}

func TestPluginExitsWhenNoHostConnects(t *testing.T) {
	t.Parallel()
	_, wait, folder := launchByHand(t)
	wantError(t, wait(), "exit status 1")
	if !isGone(folder) {
		t.Error("the socket's folder is left")
	}
}

// runHost binds, prints its plugin's process id and folder, and waits to be killed.
func runHost(m registry.Manifest, journal string) {
	ctx := context.Background()
	process, err := Start(ctx, m, new(logBook).logger())
	if err != nil {
		panic(err)
	}
	binder, _ := process.Open(ctx, sdk.Config{Options: sdk.Options{"journal": journal}})
	_, _ = binder.BindConsumer(ctx, sdk.ConsumerSpec{})
	_, _ = binder.BindProducer(ctx, sdk.ProducerSpec{})
	fmt.Println(process.PID(), process.connection.(*child).folder)
	time.Sleep(patience)
}
