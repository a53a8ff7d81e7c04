package cases

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

var binderCases = []probe.Case{
	{
		ID: "binder/spec", Rule: "1.1",
		Cause: "An option is declared twice, or its default is not written as a user would write it.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			spec := p.Home.Spec
			if spec.Name == "" {
				p.Failf("the spec has no name")
			}
			for _, options := range [][]sdk.Option{spec.BinderOptions, spec.ProducerOptions, spec.ConsumerOptions} {
				checkOptions(p, options)
			}
			if can := spec.Capabilities; can.Retains && can.DropsUnroutable || (can.Returns || can.ReplaysToGroup) && !can.Parks ||
				can.NoPartitions && (can.Rosters || can.FairPartitions) {
				p.Failf("the capabilities %v contradict each other", rig.CapabilityNames(can))
			}
			if replies := spec.Replies; (replies.AddressHeader == "") != (replies.CorrelationHeader == "") ||
				replies.Direct && replies.AddressHeader == "" || len(replies.TemporaryPrefixes) > 0 && !replies.Direct || slices.Contains(replies.TemporaryPrefixes, "") {
				p.Failf("the convention for replies is incomplete: %+v", replies)
			}
			if spec.KeyHeader != "" && !slices.Contains(spec.RoutingHeaders, spec.KeyHeader) {
				p.Failf("the key header %q is not among the routing headers", spec.KeyHeader)
			}
			fields := []sdk.Field{sdk.FieldKey, sdk.FieldPartition, sdk.FieldRoute, sdk.FieldSource,
				sdk.FieldGroup, sdk.FieldOffset, sdk.FieldTime, sdk.FieldRedelivered, sdk.FieldID}
			for header, field := range spec.MetadataHeaders {
				if !slices.Contains(fields, field) {
					p.Failf("the metadata header %q names the unknown field %q", header, field)
				}
			}
		},
	},
	{
		ID: "binder/consumer-first", Rule: "1.2",
		Cause: "Only BindProducer creates the destination.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			m := d.Group("a").Join()
			m.Gets(d.Producer().Send(3)...)
		},
	},
	{
		ID: "binder/concurrent-binds", Rule: "1.2",
		Cause: "Two calls both find the destination missing, and the second to create it fails or replaces it.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			outs, members := make([]*probe.Producer, 3), make([]*probe.Member, 3)
			p.Together(6, func(i int) {
				if i%2 == 0 {
					outs[i/2] = d.Producer()
				} else {
					members[i/2] = d.Group(fmt.Sprint("g", i)).Join()
				}
			})
			ids := slices.Concat(outs[0].Send(1), outs[1].Send(1), outs[2].Send(1))
			for _, m := range members {
				m.Gets(ids...)
			}
		},
	},
	{
		ID: "binder/rebind-keeps-messages", Rule: "1.2",
		Cause: "BindProducer creates a required group afresh although it exists.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			before := out.Send(5)
			out.Close()
			after := out.Again().Send(5)
			g.Join().Gets(append(before, after...)...)
		},
	},
	{
		ID: "binder/bind-context", Rule: "1.3",
		Cause: "A goroutine or connection is started with the context of the Bind call.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			brief := &rig.Process{Spec: p.Home.Spec, Binder: briefContexts{p.Home.Binder}}
			d := p.Destination()
			out := d.Producer(func(o *probe.Producer) { o.Process = brief })
			m := d.Group("a").Join(probe.Within(brief))
			m.Gets(out.Send(3)...)
			m.Gets(out.Send(3)...)
		},
	},
	{
		ID: "binder/close-one", Rule: "1.4",
		Cause: "Producers or consumers share a channel or client, which the first Close ends.",
		Fits:  verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			d := p.Destination()
			leaver, stayer := d.Producer(), d.Producer()
			gone, m := d.Group("a").Join(), d.Group("b").Join()
			gone.Gets(leaver.Send(1)...)
			leaver.Close()
			gone.Leave()
			m.Gets(stayer.Send(3)...)
		},
	},
	{
		ID: "binder/close", Rule: "1.4",
		Cause: "Close waits for a goroutine that nothing stops, or closes a connection twice.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			m := g.Join(probe.Acking)
			m.Acks(out.Send(3)...)
			m.Leave()
			out.Close()
			p.Must("Binder.Close", p.Home.Stop(p.Ctx, p.Patience()))
		},
	},
	{
		ID: "binder/destinations-apart", Rule: "1.5",
		Cause: "Subscriptions are named after the group alone, or match destinations by prefix.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			one := p.Destination()
			two := p.DestinationNamed(one.Name + ".more")
			a, b := one.Group("a"), two.Group("a")
			outA, outB := one.Producer(probe.Requiring(a)), two.Producer(probe.Requiring(b))
			p.Together(2, func(i int) { []*probe.Group{a, b}[i].Join(probe.Acking) })
			a.Gets(outA.Sentinels()...)
			b.Gets(outB.Sentinels()...)
			idsA, idsB := outA.Send(5), outB.Send(5)
			a.GetsOnly(outA, idsA...)
			b.GetsOnly(outB, idsB...)
		},
	},
	{
		ID: "binder/ping", Rule: "1.6", Needs: rig.Implementing("Pinger"),
		Cause: "Ping looks at a connection that only the Bind methods open, or that closes with the last binding.",
		Fits:  verdict.CallFailed,
		Run: func(p *probe.Probe) {
			alone := p.Start()
			ping := alone.Binder.(sdk.Pinger).Ping
			p.Optional("Ping", ping)
			d := p.Destination()
			d.Producer(func(o *probe.Producer) { o.Process = alone }).Close()
			p.Must("Ping after the only producer has closed", p.Call(ping))
			d.Group("a").Join(probe.Within(alone)).Leave()
			p.Must("Ping after the only consumer has closed", p.Call(ping))
		},
	},
	{
		ID: "binder/delete", Rule: "1.7", Needs: rig.Implementing("Deleter"),
		Cause: "Delete leaves the groups' queues behind, or passes on the broker's \"not found\".",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			unused := p.Destination()
			unused.Group("a")
			p.Optional("Delete", unused.Remove)
			out, g := p.Pipe()
			out.Send(5)
			out.Close()
			p.Must("Delete", p.Call(g.Destination.Remove))
			fresh := out.Again()
			g.Join().GetsOnly(fresh)
		},
	},
	{
		ID: "binder/backlog", Rule: "1.8", Needs: rig.Implementing("Backlogger"),
		Cause: "The count is of all that was ever sent, or of what the binder has fetched.",
		Run: func(p *probe.Probe) {
			out, g := p.Pipe()
			ids := out.Send(200)
			m := g.Join(probe.Window(4))
			m.BacklogReaches(150, 200)
			m.AckAll()
			m.Acks(ids...)
			m.BacklogReaches(0, 0)
		},
	},
}

func checkOptions(p *probe.Probe, options []sdk.Option) {
	seen := map[string]bool{}
	for _, option := range options {
		for _, name := range append([]string{option.Name}, option.Aliases...) {
			if name == "" || seen[name] {
				p.Failf("the option name %q is empty or used twice", name)
			}
			seen[name] = true
		}
		if strings.HasSuffix(option.Name, "password") && cmp.Or(option.Type, sdk.TypeText) == sdk.TypeText && !option.Secret {
			p.Stop(&verdict.Verdict{Rule: "1.11", Seen: "the option " + option.Name + " is not declared secret"})
		}
		if option.Default != "" {
			_, err := option.Normalize(option.Default)
			p.Must("the default of option "+option.Name, err)
		}
	}
}

// briefContexts ends the context of each Bind call as soon as it returns.
type briefContexts struct{ sdk.Binder }

func (b briefContexts) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.Binder.BindProducer(ctx, spec)
}

func (b briefContexts) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return b.Binder.BindConsumer(ctx, spec)
}
