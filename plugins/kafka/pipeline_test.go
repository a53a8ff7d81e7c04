package kafka_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

// oneInARequest lets a request hold only one of the messages that padded makes.
var oneInARequest = property("max.request.size", "2000")

func padded(count int) []sdk.Message {
	messages := make([]sdk.Message, count)
	for i := range messages {
		messages[i].Payload = fmt.Appendf(nil, "%-1000d", i)
	}
	return messages
}

func (r *rig) wantStored(messages ...sdk.Message) {
	r.Helper()
	var got, want []string
	for _, record := range r.read(r.topic, 0) {
		got = append(got, string(record.Value))
	}
	for _, message := range messages {
		want = append(want, string(message.Payload))
	}
	if !slices.Equal(got, want) {
		r.Fatalf("stored %.4q\n  want %.4q", got, want)
	}
}

func (r *rig) awaitStored(count int) {
	r.Helper()
	r.eventually(strconv.Itoa(count)+" records are stored", func() bool {
		end, err := r.client.GetOffset(r.topic, 0, sarama.OffsetNewest)
		return err == nil && end >= int64(count)
	})
}

// sendOnNewLink returns the connection that a binder opens for its first send.
func (r *rig) sendOnNewLink(p *faultproxy.Proxy, producer sdk.Producer, message sdk.Message) *faultproxy.Link {
	before := p.Links()
	r.send(producer, message)
	opened := linksSince(p, before)
	if len(opened) != 1 {
		r.Fatalf("a send opened %d connections", len(opened))
	}
	return opened[0]
}

func linksSince(p *faultproxy.Proxy, before []*faultproxy.Link) []*faultproxy.Link {
	return slices.DeleteFunc(p.Links(), func(link *faultproxy.Link) bool { return slices.Contains(before, link) })
}

// testRequestsInFlight counts what a broker gets while its answers are lost.
func testRequestsInFlight(t *testing.T, address string, p *faultproxy.Proxy) {
	for name, test := range map[string]struct {
		options  []string
		fresh    bool // the partition has confirmed nothing of the producer's
		inFlight int
		repeats  int
	}{
		"five with idempotence":       {inFlight: 5},
		"one before the first answer": {fresh: true, inFlight: 1},
		"one without idempotence":     {options: []string{property("enable.idempotence", "false")}, inFlight: 1, repeats: 1},
		"one with acks 1":             {options: []string{property("acks", "1")}, inFlight: 1, repeats: 1},
	} {
		t.Run(name, func(t *testing.T) {
			r, messages := rigOn(t, address), padded(13)
			producer, other := r.producer(1, append(test.options, oneInARequest)...), r.producer(1)
			if !test.fresh {
				other = producer
			}
			link := r.sendOnNewLink(p, other, messages[0])
			link.Impair(faultproxy.Fault{DropAnswers: true})
			_, done := r.start(producer, messages[1:]...)
			r.awaitStored(1 + test.inFlight)
			time.Sleep(100 * time.Millisecond) // for any request too many
			r.wantStored(messages[:1+test.inFlight]...)
			link.Cut()
			r.ok(errors.Join(<-done...))
			r.wantStored(slices.Concat(messages[:1+test.repeats], messages[1:])...)
		})
	}
	t.Run("five small ones across a network", func(t *testing.T) {
		p.Impair(faultproxy.Fault{Latency: 5 * time.Millisecond})
		defer p.Impair(faultproxy.Fault{})
		r, messages := rigOn(t, address), numbered(0, 6)
		producer := r.producer(1)
		link := r.sendOnNewLink(p, producer, messages[0])
		link.Impair(faultproxy.Fault{DropAnswers: true})
		var done <-chan []error
		for i := 1; i < len(messages); i++ {
			_, done = r.start(producer, messages[i])
			r.awaitStored(i + 1)
		}
		link.Cut()
		r.ok(errors.Join(<-done...))
		r.wantStored(messages...)
	})
	t.Run("cuts among them cause no duplicate and no disorder", func(t *testing.T) {
		r, messages, random := rigOn(t, address), padded(121), rand.New(rand.NewPCG(1, 2))
		producer, before := r.producer(1, oneInARequest), p.Links()
		r.send(producer, messages[0])
		for round := range slices.Chunk(messages[1:], 12) {
			_, done := r.start(producer, round[:6]...)
			links := linksSince(p, before)
			for _, link := range links {
				link.Impair(faultproxy.Fault{DropAnswers: true, DropRequests: random.IntN(3) == 0})
			}
			_, later := r.start(producer, round[6:]...)
			time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
			for _, link := range links {
				link.Cut()
			}
			r.ok(errors.Join(slices.Concat(<-done, <-later)...))
		}
		r.wantStored(messages...)
	})
}

// A broker that restarts remembers only the last of the five batches.
func TestARestartAmongRequestsInFlightRepeatsNothing(t *testing.T) {
	testbroker.Kafka(t)
	t.Parallel()
	p := newProxy(t, "", "")
	broker := testbroker.PrivateKafka(t, testbroker.Options{Config: []string{"advertised.listeners=PLAINTEXT://" + p.Addr()}})
	p.Redirect(broker.Addr())
	r, messages := rigOn(t, p.Addr(), property("request.timeout.ms", "120000")), padded(9)
	producer := r.producer(1, oneInARequest)
	link := r.sendOnNewLink(p, producer, messages[0])
	link.Impair(faultproxy.Fault{DropAnswers: true})
	_, done := r.start(producer, messages[1:]...)
	r.awaitStored(6)
	r.ok(broker.Nodes[0].Shutdown(r.ctx))
	r.ok(broker.Nodes[0].Restart(r.ctx))
	r.awaitStored(6)
	link.Cut()
	r.ok(errors.Join(<-done...))
	r.wantStored(messages...)
}

func TestARefusalAmongRequestsInFlightLeavesTheOthersInOrder(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	r.createTopic(r.topic, 1, "max.message.bytes=2500", "cleanup.policy=compact")
	messages := padded(200)
	var taken []sdk.Message
	refusals := make([]error, len(messages))
	for i := range messages {
		messages[i].Key = []byte(strconv.Itoa(i))
		switch random.IntN(12) {
		case 0:
			messages[i].Payload, refusals[i] = randomBytes(3000), sdk.ErrTooLarge
		case 1:
			messages[i].Key, refusals[i] = nil, sdk.ErrRefused // a compacted topic needs one
		default:
			taken = append(taken, messages[i])
		}
	}
	for i, outcome := range r.trySend(r.producer(1, property("max.request.size", "8000")), messages...) {
		if !errors.Is(outcome, refusals[i]) {
			t.Errorf("message %d ended in %v, want %v", i, outcome, refusals[i])
		}
	}
	r.wantStored(taken...)
}
