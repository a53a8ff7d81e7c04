package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/streamhost/streamhost/internal/registry"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

const (
	// A process that ends younger than steadyAge counts towards a crash loop, in
	// which the time between starts doubles from firstBackOff to lastBackOff.
	steadyAge    = 2 * time.Second
	firstBackOff = 100 * time.Millisecond
	lastBackOff  = 10 * time.Second
	// frozenTicks is for how many probe intervals a plugin may stay silent.
	// Counting ticks spares a plugin whose host was suspended along with it.
	frozenTicks = 10
)

var probeInterval = time.Second

var errStopped = errors.New("the binder has been stopped")

// Supervisor keeps a plugin running. When the process dies or freezes, its
// producers and consumers fail, and the next use of the binder starts another.
type Supervisor struct {
	manifest registry.Manifest
	log      *slog.Logger
	spec     sdk.Spec
	life     context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	process  *Process
	config   *sdk.Config
	restart  *restart
	restarts int
	err      error
	// started is the time of the last attempt to start, and wait how long
	// after that the next may begin.
	started time.Time
	wait    time.Duration
	backOff backoff.ExponentialBackOff
}

// restart is one attempt, which all callers share.
type restart struct {
	done    chan struct{}
	process *Process
	err     error
}

// State is how a plugin is doing.
type State struct {
	// PID is 0 unless the plugin is running.
	PID     int
	Running bool
	// Restarts counts the processes that have replaced the first.
	Restarts int
	// Err says why the plugin is not running, unless it was stopped.
	Err error
}

// Supervise starts a plugin as [Start] does.
func Supervise(ctx context.Context, m registry.Manifest, log *slog.Logger) (*Supervisor, error) {
	process, err := Start(ctx, m, log)
	if err != nil {
		return nil, err
	}
	s := &Supervisor{manifest: m, log: process.log, spec: process.Spec()}
	s.backOff = backoff.ExponentialBackOff{InitialInterval: firstBackOff, Multiplier: 2, MaxInterval: lastBackOff}
	s.life, s.end = context.WithCancel(context.Background())
	s.adopt(process)
	return s, nil
}

// Spec returns the first process's description of itself.
func (s *Supervisor) Spec() sdk.Spec { return s.spec }

// State reports on the process.
func (s *Supervisor) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := State{Restarts: s.restarts}
	if err := s.process.Err(); err == nil {
		state.PID, state.Running = s.process.PID(), true
	} else if s.life.Err() == nil {
		state.Err = cmp.Or(s.err, err)
	}
	return state
}

// Open opens the binder as [Process.Open] does, and each later process in the
// same way. The binder's Close is [Supervisor.Stop].
func (s *Supervisor) Open(ctx context.Context, config sdk.Config) (sdk.Binder, error) {
	process, err := s.running(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := process.Open(ctx, config); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.config = &config
	return binder{s}, nil
}

// Stop ends the process as [Process.Stop] does, and starts no other.
func (s *Supervisor) Stop(ctx context.Context) error {
	s.mu.Lock()
	s.end()
	process := s.process
	s.mu.Unlock()
	err := process.Stop(ctx)
	s.workers.Wait()
	return err
}

// running returns the process, after starting one if the last has ended.
func (s *Supervisor) running(ctx context.Context) (*Process, error) {
	s.mu.Lock()
	process, attempt := s.process, s.restart
	stopped, failure := s.life.Err() != nil, process.Err()
	if !stopped && failure != nil && attempt == nil {
		attempt = &restart{done: make(chan struct{})}
		s.restart = attempt
		s.workers.Go(func() { s.replace(attempt) })
	}
	s.mu.Unlock()
	switch {
	case stopped:
		return nil, errStopped
	case failure == nil:
		return process, nil
	}
	select {
	case <-attempt.done:
		return attempt.process, attempt.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w while waiting for a restart: %w", ctx.Err(), failure)
	}
}

func (s *Supervisor) replace(attempt *restart) {
	defer close(attempt.done)
	s.mu.Lock()
	if s.err == nil && s.process.lifetime >= steadyAge {
		s.wait = 0
		s.backOff.Reset()
	}
	config, wait := s.config, time.Until(s.started.Add(s.wait))
	s.wait = s.backOff.NextBackOff()
	s.mu.Unlock()

	if wake.Sleep(s.life, wait) {
		attempt.process, attempt.err = s.start(config)
	}

	s.mu.Lock()
	stopped := s.life.Err() != nil
	s.restart, s.started, s.err = nil, time.Now(), attempt.err
	if !stopped && attempt.err == nil {
		s.restarts++
		s.adopt(attempt.process)
	}
	s.mu.Unlock()
	if stopped {
		if attempt.process != nil {
			attempt.process.Kill()
		}
		attempt.process, attempt.err = nil, errStopped
	}
}

func (s *Supervisor) start(config *sdk.Config) (*Process, error) {
	process, err := Start(s.life, s.manifest, s.log)
	if err != nil || config == nil {
		return process, err
	}
	ctx, cancel := context.WithTimeout(s.life, startTimeout)
	defer cancel()
	if _, err := process.Open(ctx, *config); err != nil {
		process.Kill()
		return nil, fmt.Errorf("opening the binder again: %w", err)
	}
	return process, nil
}

// adopt makes a process the current one.
func (s *Supervisor) adopt(process *Process) {
	s.process = process
	s.workers.Go(func() {
		// A plugin under a debugger may rest at a breakpoint for as long as it likes.
		if _, attached := process.connection.(*attachment); !attached {
			process.killWhenFrozen()
		}
		<-process.Done()
		if s.life.Err() == nil {
			s.log.Warn("the binder program ended, and will be started again", "pid", process.PID(), "error", process.Err())
		}
	})
}

// killWhenFrozen probes the process until it ends. Any answer is a sign of life.
func (p *Process) killWhenFrozen() {
	health := grpc_health_v1.NewHealthClient(p.conn)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	answers := make(chan struct{}, 1)
	for silent := 0; silent <= frozenTicks; {
		select {
		case <-p.done:
			return
		case <-answers:
			silent = 0
		case <-ticker.C:
			silent++
			if silent == 1 {
				go func() {
					_, _ = health.Check(context.Background(), &grpc_health_v1.HealthCheckRequest{Service: "plugin"})
					answers <- struct{}{}
				}()
			}
		}
	}
	p.killFor(fmt.Errorf("it was killed after answering no health probe for %s", frozenTicks*probeInterval))
}
