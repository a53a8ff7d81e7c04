package launcher

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func supervise(t *testing.T, m registry.Manifest) (*Supervisor, *fixture) {
	f := &fixture{t: t, ctx: testContext(t), book: &logBook{}}
	s := must(Supervise(f.ctx, m, f.book.logger()))(t)
	t.Cleanup(func() { _ = s.Stop(context.Background()) })
	f.binder = must(s.Open(f.ctx, sdk.Config{Name: "supervised"}))(t)
	return s, f
}

func killPlugin(t *testing.T, s *Supervisor) {
	state := s.State()
	if !state.Running {
		t.Fatalf("the plugin is not running: %v", state.Err)
	}
	check(t, must(os.FindProcess(state.PID))(t).Kill())
	testkit.Eventually(t, "the plugin's end", func() bool { return !s.State().Running })
}

func checksumOf(t *testing.T, path string) string {
	return fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(path))(t)))
}

func TestNextBindRestartsADeadPlugin(t *testing.T) {
	s, f := supervise(t, manifest("plugin"))
	first, consumer := s.State().PID, f.consumer("")
	killPlugin(t, s)
	_, err := consumer.Receive(f.ctx, wide)
	wantError(t, err, "ended")
	wantError(t, s.State().Err, "ended")

	var binds sync.WaitGroup
	for range 20 {
		binds.Go(func() {
			if _, err := f.binder.BindProducer(f.ctx, sdk.ProducerSpec{}); err != nil {
				t.Error(err)
			}
		})
	}
	binds.Wait()
	f.roundTrip()
	if state := s.State(); !state.Running || state.PID == first || state.Restarts != 1 || state.Err != nil {
		t.Errorf("got %+v", state)
	}

	check(t, f.binder.Close(f.ctx))
	if _, err := f.binder.BindProducer(f.ctx, sdk.ProducerSpec{}); !errors.Is(err, errStopped) {
		t.Errorf("got %v after Close", err)
	}
	if state := s.State(); state != (State{Restarts: 1}) {
		t.Errorf("got %+v after Close", state)
	}
}

func TestCrashLoopBacksOff(t *testing.T) {
	t.Parallel()
	s, f := supervise(t, manifest("plugin"))
	began := time.Now()
	for range 7 {
		_, err := f.binder.BindProducer(f.ctx, sdk.ProducerSpec{Destination: "panic"})
		wantError(t, err, "a bug in the binder")
		testkit.Eventually(t, "the plugin's end", func() bool { return !s.State().Running })
	}
	// Six restarts, of which the first is at once.
	if took, least := time.Since(began), (1+2+4+8+16)*firstBackOff; took < least || s.State().Restarts != 6 {
		t.Errorf("%d restarts took %s, want 6 in at least %s", s.State().Restarts, took, least)
	}
	_, err := f.binder.BindProducer(within(t, moment), sdk.ProducerSpec{})
	wantError(t, err, "while waiting for a restart")
	check(t, s.Stop(f.ctx))
}

func TestBackOffEndsOnceAPluginIsSteady(t *testing.T) {
	t.Parallel()
	s, f := supervise(t, manifest("plugin"))
	s.mu.Lock()
	s.started, s.wait = time.Now(), time.Hour
	s.mu.Unlock()
	time.Sleep(steadyAge + steadyAge/2)
	killPlugin(t, s)
	f.roundTrip()
}

func TestPluginWithoutAHealthServiceIsAlive(t *testing.T) {
	if mutualTLS {
		t.Skip("the foreign plugin has no TLS")
	}
	set(t, &probeInterval, 3*moment)
	s, _ := supervise(t, manifest("foreign"))
	time.Sleep((frozenTicks + 4) * probeInterval)
	if state := s.State(); !state.Running {
		t.Errorf("got %+v", state)
	}
}

func TestStopWithoutOpen(t *testing.T) {
	s := must(Supervise(testContext(t), manifest("plugin"), nil))(t)
	check(t, s.Stop(testContext(t)))
	wantError(t, s.process.Err(), "exit status 0")
}
