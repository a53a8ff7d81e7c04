package streamtest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/replies"
	"github.com/streamhost/streamhost/sdk"
)

// Ask sends a request to an input that [core.Answer] handles, as another service
// would, and waits for the reply. The error is a [*core.RemoteError].
func Ask[A any](a *App, input string, question any, options ...core.SendOption) (answer A, err error) {
	a.t.Helper()
	binder, binding := a.input(input)
	address, id := replies.Destination(binding.Destinations()[0]), rand.Text()
	if allowed := binding.Consumer.ReplyDestinations; len(allowed) > 0 {
		address = allowed[0]
	}
	a.Send(input, question, append(slices.Clip(options), core.Header(replies.AddressHeader, address), core.Header(replies.CorrelationHeader, id))...)
	var reply sdk.Message
	if !a.recorder.await(a.Patience, func() (found bool) {
		reply, found = a.recorder.remove(onBinder(binder, address), func(m sdk.Message) bool { return m.Headers.Text(replies.CorrelationHeader) == id })
		return found
	}) {
		a.t.Fatalf("after %s, %q has not replied", a.Patience, input)
	}
	if text := reply.Headers.Text(replies.ErrorHeader); text != "" {
		return answer, &core.RemoteError{Text: text}
	}
	decoded, err := core.Decode[A](a.Host, rawMessage(reply, address))
	a.check(err)
	return decoded.Payload, nil
}

// Answer stands in, until the test ends, for the service that an output of
// [core.Ask] asks. It starts the application. The function runs on another goroutine.
func Answer[Q, A any](a *App, output string, answer func(core.Message[Q]) (A, error)) {
	a.t.Helper()
	find, r := a.output(output), a.recorder
	ctx, done := a.t.Context(), make(chan struct{})
	a.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		var request sdk.Message
		var from string
		next := func() (found bool) {
			r.mu.Lock()
			defer r.mu.Unlock()
			from = find()
			request, found = r.remove(from, func(m sdk.Message) bool { return m.Headers.Text(replies.AddressHeader) != "" })
			return found
		}
		for r.changed.Until(ctx, next) {
			binder, destination, _ := strings.Cut(from, ":")
			var result A
			m, err := core.Decode[Q](a.Host, rawMessage(request, destination))
			if err == nil {
				result, err = answer(m)
			}
			if err := a.reply(ctx, binder, request, result, err); err != nil && ctx.Err() == nil {
				a.t.Errorf("replying to %q: %v", output, err)
			}
		}
	}()
}

func (a *App) reply(ctx context.Context, binder string, request sdk.Message, result any, failure error) error {
	options := []core.SendOption{core.Header(replies.CorrelationHeader, request.Headers.Text(replies.CorrelationHeader))}
	if failure != nil {
		result, options = nil, append(options, core.Header(replies.ErrorHeader, replies.ErrorText(failure)))
	}
	return a.outside.Send(ctx, onBinder(binder, request.Headers.Text(replies.AddressHeader)), result, options...)
}

// remove takes the first sent message that matches. It needs the lock.
func (r *recorder) remove(destination string, matches func(sdk.Message) bool) (m sdk.Message, found bool) {
	at := slices.IndexFunc(r.sent[destination], matches)
	if at < 0 {
		return m, false
	}
	m, r.sent[destination] = r.sent[destination][at], slices.Concat(r.sent[destination][:at], r.sent[destination][at+1:])
	return m, true
}
