package main

import (
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"runtime/pprof"
	"time"

	"golang.org/x/sync/errgroup"
)

// client is what each contestant implements. Opening one starts its input, if the job has one: each
// message goes to the tally, after it is forwarded if the job is to process, and before it is acked.
type client interface {
	// send waits for the broker's confirm, unless the job has no callers and so pipelines.
	send(n int, body []byte) error
	// flush waits until all that was sent or forwarded is confirmed.
	flush() error
	close() error
}

var clients = map[string]func(job, *tally) (client, error){
	"streamhost": openHost,
	"command":    openCommand,
	"config":     openConfig,
	"watermill":  openWatermill,
	"cdk":        openCDK,
	"raw":        openRaw,
}

// pacedRate is in messages a second. The slowest contestant must manage it.
const pacedRate = 1000

func due(from time.Time, i int) time.Time {
	return from.Add(time.Duration(i) * time.Second / pacedRate)
}

// work is the whole life of a child process: a job from standard input, and its figures to standard output.
func work() error {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return err
	}
	if j.Mode == relaying {
		f, err := timeRelay(j)
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(f)
	}
	t := newTally(j)
	own := t
	if j.Observed {
		own = newTally(j)
		observer, err := openRaw(j.raw(consume, j.Out), t)
		if err != nil {
			return err
		}
		defer observer.close()
	}
	c, err := clients[j.Client](j, own)
	if err != nil {
		return err
	}
	f, err := timeClient(j, c, t)
	if err = errors.Join(err, c.close()); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(f)
}

func timeClient(j job, c client, t *tally) (f figures, err error) {
	// phase returns when its last message was done: confirmed, if it is sent, and handled, if it is received.
	phase := func(from, count int) (time.Time, error) {
		if !j.sends() {
			return t.await(patience)
		}
		err := sendAll(j, c, from, count)
		if err == nil && j.receives() {
			_, err = t.await(patience)
		}
		return time.Now(), err
	}
	var us family
	if !j.Cold { // looking for the plugin would count against the start
		if us, err = familyOf(os.Getpid()); err != nil {
			return f, err
		}
	}
	began, err := phase(0, j.Warm)
	if err != nil {
		return f, err
	}
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return f, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return f, err
		}
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cpuBefore, _ := us.usage()
	if j.sends() {
		began = time.Now()
	}
	if f.Finished, err = phase(j.Warm, j.Count); err != nil {
		return f, err
	}
	cpu, peak := us.usage()
	runtime.ReadMemStats(&after)
	pprof.StopCPUProfile()
	f.Messages, f.Seconds = j.Count, f.Finished.Sub(began).Seconds()
	f.CPU, f.Memory = micros(cpu-cpuBefore, j.Count), peak
	f.Allocations = float64(after.Mallocs-before.Mallocs) / float64(j.Count)

	if j.Paced > 0 && f.Seconds >= j.Enough {
		if err := sendPaced(j, c, t.startPacing()); err != nil {
			return f, err
		}
		if _, err := t.await(patience); err != nil {
			return f, err
		}
		f.P50, f.P99 = t.percentile(50), t.percentile(99)
	}
	if j.Tail > 0 {
		if _, err := t.await(patience); err != nil {
			return f, err
		}
	}
	return f, c.flush()
}

// withCallers runs the job's senders, and then waits for their confirms.
func withCallers(j job, c client, caller func(i, of int, bodies *payloads) error) error {
	var callers errgroup.Group
	body, of := template(j.Size), max(1, j.Callers)
	for i := range of {
		callers.Go(func() error {
			return caller(i, of, &payloads{template: body, perSlab: max(1, 64<<10/j.Size/of)})
		})
	}
	if err := callers.Wait(); err != nil {
		return err
	}
	return c.flush()
}

// sendAll gives each caller every so-manieth number, so that the tally can check each caller's order.
func sendAll(j job, c client, from, count int) error {
	if count == 0 {
		return nil
	}
	return withCallers(j, c, func(i, of int, bodies *payloads) (err error) {
		for n := from + i; n < from+count && err == nil; n += of {
			err = c.send(n, bodies.next(n))
		}
		return err
	})
}

// sendPaced keeps to a schedule that no sender can hold up, and latency counts from that schedule.
func sendPaced(j job, c client, from time.Time) error {
	numbers := make(chan int, j.Paced)
	go func() {
		defer close(numbers)
		for i := range j.Paced {
			sleepUntil(due(from, i))
			numbers <- j.Warm + j.Count + i
		}
	}()
	return withCallers(j, c, func(_, _ int, bodies *payloads) error {
		for n := range numbers {
			if err := c.send(n, bodies.next(n)); err != nil {
				return err
			}
		}
		return nil
	})
}

// closers is what a client has opened. It also gives a client whose sends all wait its flush.
type closers []func() error

func (c *closers) add(end func() error) { *c = append(*c, end) }
func (c *closers) flush() error         { return nil }

func (c *closers) close() (err error) {
	for i := len(*c) - 1; i >= 0; i-- {
		err = errors.Join(err, (*c)[i]())
	}
	return err
}

// relay is a peer's handler. The message may be acked when it returns.
func relay(j *job, c client, t *tally, body []byte, header bool) {
	if j.Mode == process {
		t.fail(c.send(0, body))
	}
	t.got(body, header)
}
