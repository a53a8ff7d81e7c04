package request

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/internal/failure"
	"github.com/streamhost/streamhost/core/internal/inbound"
	"github.com/streamhost/streamhost/core/internal/message"
	"github.com/streamhost/streamhost/core/internal/outbound"
	"github.com/streamhost/streamhost/core/internal/plan"
	"github.com/streamhost/streamhost/internal/replies"
	"github.com/streamhost/streamhost/sdk"
)

// Answerer sends the replies of an input. Its outputs are fixed at start-up, so
// that a request can choose among them, and make nothing.
type Answerer struct {
	input *inbound.Input
	// These are set by Prepare.
	convention   convention
	destinations []string
	// outputs line up with destinations. With direct addresses, one serves them all.
	outputs []*outbound.Output
}

// NewAnswerer returns one that must be prepared before its input and the outputs are.
func NewAnswerer(input *inbound.Input) *Answerer { return &Answerer{input: input} }

// Prepare makes the outputs, and has the input reply to what fails for good.
func (a *Answerer) Prepare(ctx context.Context, outputs *outbound.Set) error {
	in := a.input
	binder, err := outputs.Binders.Of(ctx, in.Binding)
	if err != nil {
		return err
	}
	if in.Binding.Consumer.HeaderMode == sdk.NoHeaders {
		return in.Wrap(errors.New("a request needs headers; remove consumer.header-mode"))
	}
	if !in.Binding.Consumer.MaxAttemptsSet {
		in.Binding.Consumer.MaxAttempts = 1 // the asker waits, and so do those behind it
	}
	in.ErrorHandler = a.replyingWithError(in.ErrorHandler)
	a.convention, a.destinations = conventionOf(binder.Spec), in.Binding.Consumer.ReplyDestinations
	if len(a.destinations) == 0 {
		for _, destination := range in.Binding.Destinations() {
			a.destinations = append(a.destinations, replies.Destination(destination))
		}
	}
	for i, destination := range a.destinations {
		if a.convention.Direct && i > 0 {
			break
		}
		out, err := outputs.Get(replyOutput(in.Binding, destination, i))
		if err != nil {
			return err
		}
		a.outputs = append(a.outputs, out)
	}
	return nil
}

// replyOutput has the input's binder and content type. It confirms a reply whose asker has gone.
func replyOutput(input config.Binding, destination string, number int) plan.Output {
	b, p := input, &input.Producer
	b.Name, b.Destination, b.Group = replies.Destination(input.Name), destination, ""
	if number > 0 {
		b.Name += fmt.Sprint("-", number)
	}
	b.Producer = config.Producer{
		AutoStartup: true, PartitionCount: 1, AllowUnroutable: true, Window: p.Window, WindowBytes: p.WindowBytes,
		HeaderMode: input.Consumer.HeaderMode, NativeEncoding: p.NativeEncoding,
	}
	return plan.Output{Binding: b, Aliases: []string{b.Name}, RepliesFor: input.Name, Subject: replies.Destination(input.Destination)}
}

// Reply is where the reply to one request goes.
type Reply struct {
	output  *outbound.Output
	options []outbound.Option
}

// To returns where a request's reply goes, or why it may go nowhere.
func (a *Answerer) To(request message.Message) (Reply, error) {
	c, headers := a.convention, request.Raw.Headers
	address := textOf(headers, c.AddressHeader)
	if address == "" {
		return Reply{}, failure.Mark(fmt.Errorf("the message is no request, since it lacks the header %s", c.AddressHeader), failure.Permanent)
	}
	var r Reply
	if at := slices.Index(a.destinations, address); at >= 0 && !c.Direct {
		r.output = a.outputs[at]
	} else if c.Direct && a.allowsDirect(address) {
		r.output, r.options = a.outputs[0], []outbound.Option{outbound.Route(address)}
	} else {
		return Reply{}, failure.Mark(fmt.Errorf("the request wants its reply at %.300q; to allow that, list it in consumer.reply-destinations", address), failure.Permanent)
	}
	echoed := append([]string{c.CorrelationHeader}, c.EchoedHeaders...)
	r.options = append(r.options, outbound.Without(append(echoed, c.AddressHeader, replies.ErrorHeader)))
	for _, name := range echoed {
		if value, ok := headers.Get(name); ok {
			r.options = append(r.options, outbound.Header(name, value))
		}
	}
	return r, nil
}

func (a *Answerer) allowsDirect(address string) bool {
	return slices.ContainsFunc(a.destinations, func(stem string) bool { return address == stem || strings.HasPrefix(address, stem+".") }) ||
		slices.ContainsFunc(a.convention.TemporaryPrefixes, func(prefix string) bool { return strings.HasPrefix(address, prefix) })
}

// Emit gives the reply to the handler's unit of work.
func (r Reply) Emit(ctx context.Context, payload outbound.Payload, options []outbound.Option) error {
	return r.output.Emit(ctx, payload, slices.Concat(options, r.options))
}

type errorHandler = func(ctx context.Context, m message.Message, cause error) error

// replyingWithError tells the asker of a failure, whatever the application's own error
// handler, which may be nil, makes of it. A request that has no such asker is parked.
func (a *Answerer) replyingWithError(own errorHandler) errorHandler {
	return func(ctx context.Context, m message.Message, cause error) (err error) {
		if own != nil {
			err = failure.UnlessSkip(own(ctx, m, cause))
		}
		reply, unaddressed := a.To(m)
		options := slices.Concat(reply.options, []outbound.Option{outbound.TextHeader(replies.ErrorHeader, replies.ErrorText(cause))})
		switch {
		case unaddressed != nil && own == nil:
			return cause
		case unaddressed != nil:
			return err
		case err != nil: // which would discard what is emitted
			return errors.Join(err, reply.output.Send(ctx, outbound.Payload{}, options))
		}
		return reply.output.Emit(ctx, outbound.Payload{}, options)
	}
}
