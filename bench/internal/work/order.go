package work

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
)

const (
	// Customers is how many keys take turns. Every number of callers divides it, so each key has one sender.
	Customers = 8192
	// EventHeader has the order's id, so it differs in each message. Every handler reads it.
	EventHeader = "event-id"
	// overhead is about the size of an order without its note.
	overhead = 66
)

// Order is the payload of every message.
type Order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
	Note     string `json:"note"`
}

// Event is the value of [EventHeader].
func (o Order) Event() string { return strconv.Itoa(o.ID) }

// JSON encodes it with the standard library, as all peers do.
func (o Order) JSON() []byte {
	body, _ := json.Marshal(o) // it has only numbers and text
	return body
}

// Orders returns what makes the n-th order. Notes are cut from a text of
// made-up words, so that they compress about as well as prose.
func Orders(size int) func(n int) Order {
	const starts = 256 << 10
	random, length := rand.New(rand.NewPCG(1, 1)), size-overhead
	words := make([][]byte, 1000)
	for i := range words {
		for range 2 + random.IntN(7) {
			words[i] = append(words[i], 'a'+byte(random.IntN(26)))
		}
	}
	var prose []byte
	for len(prose) < starts+length {
		prose = append(append(prose, words[random.IntN(1+random.IntN(len(words)))]...), ' ')
	}
	text := string(prose)
	return func(n int) Order {
		from := n * 7919 % starts
		return Order{n, "customer-" + strconv.Itoa(n%Customers), int64(n) * 7, text[from : from+length]}
	}
}

// Tally counts messages, and checks that those of each key come whole, once and in order.
type Tally struct {
	size      int
	unordered bool
	count     atomic.Int64
	turns     [Customers]atomic.Int32
	failed    chan error
}

// NewTally returns one for a job's messages.
func NewTally(j Job) *Tally {
	return &Tally{size: j.Size, unordered: j.Unordered, failed: make(chan error, 1)}
}

// Count is how many messages are done.
func (t *Tally) Count() int { return int(t.count.Load()) }

// Add counts messages that are checked elsewhere.
func (t *Tally) Add(n int) { t.count.Add(int64(n)) }

// Got checks and counts an order, with the value of its [EventHeader].
func (t *Tally) Got(o Order, event string) {
	if id, err := strconv.Atoi(event); err != nil || id != o.ID || len(o.Note) != t.size-overhead {
		t.Fail(fmt.Errorf("message %d came damaged, with a note of %d bytes and the header %q", o.ID, len(o.Note), event))
		return
	}
	key := o.ID % Customers
	if due := int(t.turns[key].Add(1)-1)*Customers + key; o.ID != due && !t.unordered {
		t.Fail(fmt.Errorf("message %d came where %d was due", o.ID, due))
		return
	}
	t.Add(1)
}

// Decode reads an order with the standard library, as all peers do.
func (t *Tally) Decode(body []byte) (o Order) {
	t.Fail(json.Unmarshal(body, &o))
	return o
}

// Fail ends the run with the first error that is not nil.
func (t *Tally) Fail(err error) {
	if err != nil {
		select {
		case t.failed <- err:
		default:
		}
	}
}
