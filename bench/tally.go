package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A payload is the JSON text {"n":1000000042,"pad":"..."}, so that typed handlers, expressions and
// the command all take it. The last seven digits number the message, and Spring puts them in the same place.
const (
	numberBase         = 1_000_000_000
	digitsAt, digitsTo = 8, 15
	maxMessages        = 10_000_000
	// Every message has this header, unless it has none, and every handler reads it.
	firstHeader, firstValue = "type", "order"
	// patience is how long a run may go without progress.
	patience = 30 * time.Second
)

func headers(count int) map[string]string {
	all := map[string]string{}
	for i := 1; i < count; i++ {
		all["source"+strconv.Itoa(i)] = "bench"
	}
	if count > 0 {
		all[firstHeader] = firstValue
	}
	return all
}

func template(size int) []byte {
	body := fmt.Appendf(nil, `{"n":%d`, numberBase)
	if size == digitsTo+1 {
		return append(body, '}')
	}
	body = append(body, `,"pad":"`...)
	for random := rand.New(rand.NewPCG(1, 1)); len(body) < size-2; {
		body = append(body, 'a'+byte(random.IntN(26)))
	}
	return append(body, `"}`...)
}

// payloads makes the bodies of one sender. It cuts them from slabs, so that they hardly count as allocations.
type payloads struct {
	template, slab []byte
	perSlab        int
}

func (p *payloads) next(n int) []byte {
	size := len(p.template)
	if len(p.slab) < size {
		p.slab = make([]byte, size*p.perSlab)
	}
	body := p.slab[:size:size]
	p.slab = p.slab[size:]
	copy(body, p.template)
	for i := digitsTo - 1; n > 0; i, n = i-1, n/10 {
		body[i] = '0' + byte(n%10)
	}
	return body
}

// number is that of a payload, or -1.
func number(body []byte) int {
	if len(body) <= digitsTo {
		return -1
	}
	n := 0
	for _, digit := range body[digitsAt:digitsTo] {
		n = n*10 + int(digit-'0')
	}
	return n
}

// tally checks that each message of a job comes once, whole and in order, and notes when each phase ends.
type tally struct {
	job     job
	ends    []int          // the counts at which the phases that are still open end
	reached chan time.Time // gets a time for each of them
	failed  chan error

	mu        sync.Mutex
	count     int
	seen      []uint64
	last      []int // for each lane, one more than its latest number
	pacedFrom time.Time
	latencies []time.Duration
}

func newTally(j job) *tally {
	t := &tally{
		job: j, ends: []int{j.Warm, j.Warm + j.Count, j.total()},
		reached: make(chan time.Time, 3), failed: make(chan error, 1),
		seen: make([]uint64, j.total()/64+1), last: make([]int, j.lanes()),
	}
	t.endPhases()
	return t
}

// got takes a message's body, and whether its first header was right.
func (t *tally) got(body []byte, header bool) { t.add(number(body), len(body), header) }

func (t *tally) add(n, size int, header bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	j := &t.job
	switch {
	case n < 0 || n >= j.total() || size != j.Size || !header && j.Headers > 0:
		t.fail(fmt.Errorf("a message came damaged: number %d, %d bytes, header %t", n, size, header))
		return
	case t.has(n):
		t.fail(fmt.Errorf("message %d came twice", n))
		return
	case j.Paced > 0 && n >= j.Warm+j.Count: // any free caller sends a paced message, so these have no order
		t.latencies = append(t.latencies, time.Since(due(t.pacedFrom, n-j.Warm-j.Count)))
	case len(t.last) > 0:
		last := &t.last[n%len(t.last)]
		if n < *last {
			t.fail(fmt.Errorf("message %d came after %d", n, *last-1))
		}
		*last = n + 1
	}
	t.seen[n/64] |= 1 << (n % 64)
	t.count++
	t.endPhases()
}

func (t *tally) has(n int) bool { return t.seen[n/64]&(1<<(n%64)) != 0 }

func (t *tally) endPhases() {
	for ; len(t.ends) > 0 && t.count == t.ends[0]; t.ends = t.ends[1:] {
		t.reached <- time.Now()
	}
}

// fail keeps the first error that is not nil.
func (t *tally) fail(err error) {
	if err != nil {
		select {
		case t.failed <- err:
		default:
		}
	}
}

// await returns when the next phase ended, or an error once nothing has come for so long.
func (t *tally) await(patience time.Duration) (time.Time, error) {
	for before := -1; ; {
		t.mu.Lock()
		count := t.count
		t.mu.Unlock()
		if count == before {
			return time.Time{}, t.missing()
		}
		before = count
		select {
		case err := <-t.failed:
			return time.Time{}, err
		case at := <-t.reached:
			select {
			case err := <-t.failed:
				return at, err
			default:
				return at, nil
			}
		case <-time.After(patience):
		}
	}
}

func (t *tally) missing() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n := range t.job.total() {
		if !t.has(n) {
			return fmt.Errorf("message %d never came; %d of %d did", n, t.count, t.job.total())
		}
	}
	return errors.New("waited for more messages than were sent")
}

// startPacing returns the time at which the first paced message is due.
func (t *tally) startPacing() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pacedFrom = time.Now().Add(5 * time.Millisecond)
	return t.pacedFrom
}

// percentile is that of the paced messages' latencies, in milliseconds.
func (t *tally) percentile(p int) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.Sort(t.latencies)
	return t.latencies[len(t.latencies)*p/100].Seconds() * 1e3
}
