package everybinder

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

const requestBindings = `
bindings.ask: {destination: NAME}
bindings.answer: {destination: NAME, group: NAME-a, consumer.concurrency: 4}
`

// addressHeader is where a binder's requests name the place of their replies.
func (b *broker) addressHeader() string {
	return cmp.Or(map[string]string{"rabbit": "amqp_replyTo", "kafka": "kafka_replyTopic"}[b.binder], "streamhost_reply_to")
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}

func TestManyRequestsGetTheirOwnReplies(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		first := b.start(requestBindings, func(h *core.Host) {
			core.Answer(h, "answer", func(_ context.Context, m core.Message[int]) (string, error) {
				return fmt.Sprint("for ", m.Payload), nil
			})
		})
		// This asker is made after the start. Where replies share a destination, it sees the other's too.
		askers := []*core.Asker[int, string]{core.Ask[int, string](first, "ask")}
		if b.outlivesHosts() {
			b.start(requestBindings, func(h *core.Host) { askers = append(askers, core.Ask[int, string](h, "ask")) })
		}
		var asking sync.WaitGroup
		ctx := patient(t)
		for i := range 400 {
			asking.Go(func() {
				if got, err := askers[i%len(askers)].Ask(ctx, i); err != nil || got != fmt.Sprint("for ", i) {
					t.Errorf("request %d got %q, %v", i, got, err)
				}
			})
		}
		asking.Wait()
	})
}

func TestAFailedRequestTellsItsAsker(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var asker *core.Asker[any, *int]
		var calls atomic.Int32
		var emitted testkit.List[int]
		host := b.start(requestBindings+"bindings.side: {destination: NAME-side}\nbindings.seen: {destination: NAME-side}", func(h *core.Host) {
			asker = core.Ask[any, *int](h, "ask")
			side := core.Output[int](h, "side")
			core.Consume(h, "seen", func(_ context.Context, m core.Message[int]) error { emitted.Add(m.Payload); return nil })
			core.Answer(h, "answer", func(ctx context.Context, m core.Message[int]) (*int, error) {
				calls.Add(1)
				err := side.Emit(ctx, m.Payload)
				switch m.Payload {
				case 1:
					return nil, errors.New("out of stock")
				case 2:
					panic("broken")
				}
				return nil, err
			})
		})
		for question, want := range map[any]string{1: "out of stock", 2: "panic: broken", "text": "int"} {
			_, err := asker.Ask(patient(t), question)
			remote, ok := errors.AsType[*core.RemoteError](err)
			if !ok || !strings.Contains(remote.Text, want) || strings.Contains(remote.Text, "goroutine") {
				t.Errorf("asking %v gave %v, want a remote error with %q", question, err, want)
			}
		}
		if got, err := asker.Ask(patient(t), 3); got != nil || err != nil {
			t.Errorf("got %v, %v, want a null reply", got, err)
		}
		if got := await(t, &emitted, 1); got[0] != 3 || calls.Load() != 3 || status(host, "answer").Parked > 0 {
			t.Errorf("the handler ran %d times and emitted %v, and %d are parked", calls.Load(), got, status(host, "answer").Parked)
		}
	})
}

func TestALateReplyHarmsNothing(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var asker *core.Asker[string, string]
		began, release := make(chan struct{}), make(chan struct{})
		host := b.start(strings.Replace(requestBindings, "concurrency: 4", "concurrency: 1", 1), func(h *core.Host) {
			asker = core.Ask[string, string](h, "ask")
			core.Answer(h, "answer", func(_ context.Context, m core.Message[string]) (string, error) {
				switch m.Payload {
				case "slow":
					close(began)
					<-release
				case "never":
					return "", core.ErrSkip
				}
				return m.Payload, nil
			})
		})
		ctx, giveUp := context.WithCancel(patient(t))
		go func() { <-began; giveUp() }()
		_, err := asker.Ask(ctx, "slow")
		close(release)
		testkit.WantError(t, err, core.ErrNoReply)
		if got, err := asker.Ask(patient(t), "next"); got != "next" || err != nil {
			t.Errorf("the next request got %q, %v", got, err)
		}

		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err = asker.Ask(brief, "never")
		testkit.WantError(t, err, core.ErrNoReply)
		testkit.WantError(t, err, context.DeadlineExceeded)

		testkit.Must(t, host.Shutdown(patient(t)))
		_, err = asker.Ask(patient(t), "after")
		testkit.WantError(t, err, core.ErrStopped)
	})
}

func TestOnlyAnAllowedReplyAddressIsObeyed(t *testing.T) {
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var handled, watched testkit.List[string]
		host := b.start(requestBindings+"bindings.watch: {destination: NAME, group: NAME-b}", func(h *core.Host) {
			core.Answer(h, "answer", func(_ context.Context, m core.Message[string]) (string, error) {
				handled.Add(m.Payload)
				return "reply", nil
			})
			core.Consume(h, "watch", func(_ context.Context, m core.Message[string]) error { watched.Add(m.Payload); return nil })
		})
		testkit.Must(t, host.Send(patient(t), "ask", "no address"))
		testkit.Must(t, host.Send(patient(t), "ask", "elsewhere", core.Header(b.addressHeader(), b.name)))
		var reasons string
		for _, m := range parked(t, host, "answer", 2, core.Keep) {
			reasons += m.Reason
		}
		if !strings.Contains(reasons, b.addressHeader()) || !strings.Contains(reasons, "consumer.reply-destinations") {
			t.Errorf("parked for %q", reasons)
		}
		if got := await(t, &watched, 2); len(got) != 2 || handled.Len() > 0 {
			t.Errorf("the destination has %q, and %q were answered", got, handled.All())
		}
	})
}

func TestRepliesPassMiddlewareAndGoWhereBothSidesSay(t *testing.T) {
	scramble := func(next core.Handler) core.Handler {
		return func(ctx context.Context, m core.Message[[]byte]) error {
			m.Payload = bytes.Map(func(r rune) rune { return r ^ 1 }, m.Payload)
			return next(ctx, m)
		}
	}
	onEveryBinder(t, func(t *testing.T, b *broker) {
		var asker *core.Asker[[]int, int]
		b.start(`
bindings.ask: {destination: NAME, producer.reply-destination: NAME-own}
bindings.answer: {destination: NAME, group: NAME-a, consumer: {reply-destinations: "NAME-other,NAME-own", max-attempts: 2, back-off-initial-interval: 1}}
`, func(h *core.Host) {
			asker = core.Ask[[]int, int](h, "ask")
			core.Answer(h, "answer", func(_ context.Context, m core.Message[[]int]) (int, error) {
				if m.Attempt == 1 {
					return 0, errors.New("not yet")
				}
				return len(m.Payload), nil
			})
		}, core.WithMiddleware(scramble), core.WithSendMiddleware(scramble))
		if got, err := asker.Ask(patient(t), []int{7, 8}); got != 2 || err != nil {
			t.Errorf("got %d, %v, want 2", got, err)
		}
	})
}
