package work

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"
)

// Client is what each contestant implements. Opening one starts its input, if the
// job has one: each message goes to the tally before it is acked.
type Client interface {
	// Send waits for the broker's confirm, unless the job has no callers and so pipelines.
	Send(Order) error
	// Close waits until all that was sent or forwarded is confirmed.
	Close() error
}

// Opener starts a client.
type Opener func(Job, *Tally) (Client, error)

// Report is a line that a worker prints: Started, then Progress whenever its count has
// changed, and Done after a line on standard input has told it to stop. Spring's does the same.
type Report struct {
	Event string        `json:"event"`
	Count int           `json:"count"`
	Clock time.Duration `json:"nanos"`
	// Latency is the median, from a client that measures one.
	Latency time.Duration `json:"latencyNanos"`
	Error   string        `json:"error"`
}

// The events of a [Report].
const (
	Started  = "started"
	Progress = "progress"
	Done     = "done"
	Failed   = "error"
)

// Main is the whole life of a worker, whose job is the first line of standard input.
func Main(open Opener) {
	out, began := json.NewEncoder(os.Stdout), time.Now()
	report := func(r Report) {
		r.Clock = time.Since(began)
		_ = out.Encode(r) // the harness misses it
	}
	if err := run(open, report); err != nil {
		report(Report{Event: Failed, Error: err.Error()})
		os.Exit(1)
	}
}

func run(open Opener, report func(Report)) error {
	var j Job
	lines := bufio.NewReader(os.Stdin)
	line, err := lines.ReadBytes('\n')
	if err = errors.Join(err, json.Unmarshal(line, &j)); err != nil {
		return err
	}
	t := NewTally(j)
	c, err := open(j, t)
	if err != nil {
		return err
	}
	report(Report{Event: Started})
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	var stop, drained atomic.Bool
	go func() {
		_, _ = lines.ReadBytes('\n') // the end of the input means the same
		stop.Store(true)
	}()
	var sent atomic.Int64
	go func() {
		if j.Sends() {
			send(j, c, t, &sent, &stop)
		}
		drained.Store(true)
	}()
	for count := 0; !stop.Load() || !drained.Load() || count < int(sent.Load()); {
		select {
		case err := <-t.failed:
			return err
		case <-time.After(10 * time.Millisecond):
		}
		if now := t.Count(); now != count {
			count = now
			report(Report{Event: Progress, Count: count})
		}
	}
	done := Report{Event: Done, Count: t.Count()}
	if timed, ok := c.(interface{ Latency() time.Duration }); ok {
		done.Latency = timed.Latency()
	}
	if err := c.Close(); err != nil {
		return fmt.Errorf("closing: %w", err)
	}
	report(done)
	return nil
}

// send gives each caller every so-manieth order. It keeps them from running far ahead
// of the job's own input, so that both directions do the same work, and the end comes soon.
func send(j Job, c Client, t *Tally, sent *atomic.Int64, stop *atomic.Bool) {
	order, of, lead := Orders(j.Size), max(1, j.Callers), min(32768, 64<<20/j.Size)
	var callers sync.WaitGroup
	for i := range of {
		callers.Go(func() {
			for n := i; !stop.Load() && (j.Count == 0 || n < j.Count); n += of {
				if err := c.Send(order(n)); err != nil {
					t.Fail(err)
					return
				}
				if j.Mode == Publish {
					t.Add(1)
				}
				for mine := int(sent.Add(1)); mine%32 == 0 && mine-t.Count() > min(lead, 4096+t.Count()/4); {
					time.Sleep(time.Millisecond)
				}
			}
		})
	}
	callers.Wait()
}
