package parking

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/streamhost/streamhost/sdk"
)

var errAnonymous = fmt.Errorf("%w: an input without a group has none", sdk.ErrNoReader)

// browser is a consumer of parked messages. It leaves to the binder the actions
// that it implements, and does the others by sending a copy and then acking.
type browser struct {
	binder *binder
	spec   sdk.ConsumerSpec
	// sources are the group's parked messages, and then those of a plain return
	// path, which a binder that parks keeps apart.
	sources []sdk.Consumer
	reading int
	read    sdk.Ledger[parked]
}

// parked is a delivery, with the token of its source.
type parked struct {
	sdk.Delivery
	source int
}

func (b *binder) browse(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	var first sdk.Consumer
	var err error
	if b.can.Parks {
		first, err = b.Binder.BindConsumer(ctx, spec)
	} else {
		first, err = b.list(ctx, spec)
	}
	if err != nil {
		return nil, err
	}
	sources := []sdk.Consumer{first}
	if b.can.Parks && b.lacksReturns() && spec.Group != "" {
		switch second, err := b.Binder.BindConsumer(ctx, returnPath(spec)); {
		case err == nil:
			sources = append(sources, second)
		case !errors.Is(err, sdk.ErrInvalid): // a path that cannot be bound has parked nothing
			return nil, errors.Join(err, first.Close(context.WithoutCancel(ctx)))
		}
	}
	return &browser{binder: b, spec: spec, sources: sources}, nil
}

func (b *browser) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	deliveries, err := b.sources[b.reading].Receive(ctx, limit)
	if errors.Is(err, io.EOF) && b.reading+1 < len(b.sources) {
		b.reading++
		return b.Receive(ctx, limit)
	}
	for i := range deliveries {
		d := &deliveries[i]
		if b.reading > 0 {
			restoreReturned(d)
		}
		d.Token = b.read.Add(parked{*d, b.reading})
	}
	return deliveries, err
}

// route is where copies go.
type route struct {
	source      int
	destination string
	group       string // which must get them, if they go to a return path
	partitioned bool
}

func (b *browser) Settle(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	var (
		passed = make([][]sdk.Settlement, len(b.sources))
		copies = map[route][]move{}
		seen   = map[sdk.Token]bool{}
	)
	for _, s := range settlements {
		m, live := b.read.Get(s.Token)
		switch action, native := b.native(s.Action, m.source); {
		case !live || seen[s.Token]:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action == sdk.Return && b.spec.Group == "" && !b.binder.can.ReplaysToGroup:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: errAnonymous})
		case native:
			passed[m.source] = append(passed[m.source], sdk.Settlement{Token: s.Token, Action: action})
		default:
			if to, message, err := b.copyFor(s.Action, &m); err != nil {
				failures = append(failures, sdk.Failure{Token: s.Token, Err: err})
			} else {
				copies[to] = append(copies[to], move{s.Token, message})
			}
		}
		seen[s.Token] = true
	}
	for to, moves := range copies {
		acks, unsent := b.send(ctx, to, moves)
		passed[to.source], failures = append(passed[to.source], acks...), append(failures, unsent...)
	}
	for source, settlements := range passed {
		if len(settlements) > 0 && err == nil {
			var unsettled []sdk.Failure
			unsettled, err = b.pass(ctx, b.sources[source], settlements)
			failures = append(failures, unsettled...)
		}
	}
	return failures, err
}

// native returns the binder's own action for one of the host's, if it has one.
func (b *browser) native(action sdk.Action, source int) (sdk.Action, bool) {
	switch can := b.binder.can; {
	case action == sdk.Return && can.ReplaysToGroup:
		return sdk.Replay, true
	case action == sdk.Return:
		return action, can.Returns
	default:
		return action, action != sdk.Replay || can.Parks && source == 0
	}
}

// copyFor returns the copy that replays or returns a message.
func (b *browser) copyFor(action sdk.Action, m *parked) (route, sdk.Message, error) {
	to := route{source: m.source, destination: cmp.Or(m.Source, b.spec.Destination)}
	message := copyOf(&m.Message, originalHeaders(&m.Delivery))
	if m.Fault != "" {
		return to, message, fmt.Errorf("%w: the binder cannot read it: %s", sdk.ErrRefused, m.Fault)
	}
	if action == sdk.Return {
		path := returnPath(b.spec)
		if !b.hasReader(path.Destination, m) {
			return to, message, sdk.ErrNoReader
		}
		to.destination, to.group, message.Headers = path.Destination, path.Group, returnedHeaders(&m.Delivery)
	}
	if b.binder.can.Parks && m.BrokerID != "" && message.ID() == "" {
		message.SetID(m.BrokerID) // the copy has another place at the broker
	}
	// A binder that rebalances gives some member every partition, and need not have as many.
	to.partitioned = !b.binder.can.Rebalances && (m.Partition != sdk.NoPartition || b.spec.Partitioned)
	message.Partition = max(m.Partition, 0)
	return to, message, nil
}

// hasReader reports whether streamhost runs the group. Among what a binder parks
// by its broker's convention, there can be other software's messages.
func (b *browser) hasReader(path string, m *parked) bool {
	_, here := b.binder.reading.Load(path)
	_, ours := m.Headers.Get(parkedByHeader)
	return here || ours || m.source > 0 || !b.binder.can.Parks
}

func (b *browser) send(ctx context.Context, to route, moves []move) ([]sdk.Settlement, []sdk.Failure) {
	spec := sdk.ProducerSpec{Binding: b.spec.Binding, Destination: to.destination, Partitioned: to.partitioned, PartitionCount: 1}
	if to.group != "" {
		spec.RequiredGroups = []string{to.group}
	}
	for _, each := range moves {
		if to.partitioned {
			spec.PartitionCount = max(spec.PartitionCount, each.message.Partition+1)
		}
	}
	sender := mover{binder: b.binder.Binder}
	defer func() { _ = sender.close(ctx) }() // every copy has its outcome
	return sender.move(ctx, spec, moves)
}

// pass settles deliveries with their source, under its tokens.
func (b *browser) pass(ctx context.Context, source sdk.Consumer, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	ours := map[sdk.Token]sdk.Token{}
	for i, s := range settlements {
		m, _ := b.read.Get(s.Token)
		ours[m.Token], settlements[i].Token = s.Token, m.Token
	}
	failures, err := source.Settle(ctx, settlements)
	for i, failure := range failures {
		failures[i].Token = ours[failure.Token]
		if !errors.Is(failure.Err, sdk.ErrStale) {
			delete(ours, failure.Token)
		}
	}
	for _, token := range ours {
		b.read.Take(token)
	}
	return failures, err
}

func (b *browser) Close(ctx context.Context) (err error) {
	for _, source := range b.sources {
		err = errors.Join(err, source.Close(ctx))
	}
	return err
}
