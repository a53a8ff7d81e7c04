package conformance

import (
	"context"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

var binderCases = []testCase{
	{
		id: "binder/spec", rule: "1.1",
		cause: "An option is declared twice, or its default is not written as a user would write it.",
		run: func(p *probe) {
			spec := p.home.spec
			if spec.Name == "" {
				p.failf("the spec has no name")
			}
			for _, options := range [][]sdk.Option{spec.BinderOptions, spec.ProducerOptions, spec.ConsumerOptions} {
				checkOptions(p, options)
			}
			fields := []sdk.Field{sdk.FieldKey, sdk.FieldPartition, sdk.FieldRoute, sdk.FieldSource,
				sdk.FieldGroup, sdk.FieldOffset, sdk.FieldTime, sdk.FieldRedelivered}
			for header, field := range spec.MetadataHeaders {
				if !slices.Contains(fields, field) {
					p.failf("the metadata header %q names the unknown field %q", header, field)
				}
			}
		},
	},
	{
		id: "binder/consumer-first", rule: "1.2",
		cause: "Only BindProducer creates the destination.",
		run: func(p *probe) {
			d := p.destination()
			m := d.group("a").join()
			m.gets(d.producer().send(3)...)
		},
	},
	{
		id: "binder/concurrent-binds", rule: "1.2",
		cause: "Two calls both find the destination missing, and the second to create it fails or replaces it.",
		run: func(p *probe) {
			d := p.destination()
			outs, members := make([]*producer, 3), make([]*member, 3)
			p.together(6, func(i int) {
				if i%2 == 0 {
					outs[i/2] = d.producer()
				} else {
					members[i/2] = d.group(fmt.Sprint("g", i)).join()
				}
			})
			ids := slices.Concat(outs[0].send(1), outs[1].send(1), outs[2].send(1))
			for _, m := range members {
				m.gets(ids...)
			}
		},
	},
	{
		id: "binder/rebind-keeps-messages", rule: "1.2",
		cause: "BindProducer creates a required group afresh although it exists.",
		run: func(p *probe) {
			out, g := p.pipe()
			before := out.send(5)
			out.close()
			after := out.again().send(5)
			g.join().gets(append(before, after...)...)
		},
	},
	{
		id: "binder/bind-context", rule: "1.3",
		cause: "A goroutine or connection is started with the context of the Bind call.",
		run: func(p *probe) {
			brief := &process{spec: p.home.spec, binder: briefContexts{p.home.binder}}
			d := p.destination()
			out := d.producer(func(o *producer) { o.process = brief })
			m := d.group("a").join(within(brief))
			m.gets(out.send(3)...)
			m.gets(out.send(3)...)
		},
	},
	{
		id: "binder/close-one", rule: "1.4",
		cause: "Producers or consumers share a channel or client, which the first Close ends.",
		run: func(p *probe) {
			d := p.destination()
			leaver, stayer := d.producer(), d.producer()
			gone, m := d.group("a").join(), d.group("b").join()
			gone.gets(leaver.send(1)...)
			leaver.close()
			gone.leave()
			m.gets(stayer.send(3)...)
		},
	},
	{
		id: "binder/close", rule: "1.4",
		cause: "Close waits for a goroutine that nothing stops, or closes a connection twice.",
		run: func(p *probe) {
			out, g := p.pipe()
			m := g.join(acking)
			m.acks(out.send(3)...)
			m.leave()
			out.close()
			p.must("Binder.Close", p.home.stop(p.ctx, p.patience()))
		},
	},
	{
		id: "binder/destinations-apart", rule: "1.5",
		cause: "Subscriptions are named after the group alone, or match destinations by prefix.",
		run: func(p *probe) {
			one := p.destination()
			two := p.destinationNamed(one.name + ".more")
			a, b := one.group("a"), two.group("a")
			outA, outB := one.producer(requiring(a)), two.producer(requiring(b))
			p.together(2, func(i int) { []*group{a, b}[i].join(acking) })
			a.gets(outA.sentinels()...)
			b.gets(outB.sentinels()...)
			idsA, idsB := outA.send(5), outB.send(5)
			a.getsOnly(outA, idsA...)
			b.getsOnly(outB, idsB...)
		},
	},
	{
		id: "binder/ping", rule: "1.6", needs: implementing("Pinger"),
		cause: "Ping looks at a connection that only the Bind methods open, or that they use up.",
		run: func(p *probe) {
			p.optional("Ping", p.start().binder.(sdk.Pinger).Ping)
		},
	},
	{
		id: "binder/delete", rule: "1.7", needs: implementing("Deleter"),
		cause: "Delete leaves the groups' queues behind, or passes on the broker's \"not found\".",
		run: func(p *probe) {
			unused := p.destination()
			unused.group("a")
			p.optional("Delete", unused.remove)
			out, g := p.pipe()
			out.send(5)
			out.close()
			p.must("Delete", p.call(g.destination.remove))
			fresh := out.again()
			g.join().getsOnly(fresh)
		},
	},
	{
		id: "binder/backlog", rule: "1.8", needs: implementing("Backlogger"),
		cause: "The count is of all that was ever sent, or of what the binder has fetched.",
		run: func(p *probe) {
			out, g := p.pipe()
			ids := out.send(200)
			m := g.join(window(4))
			reaches := func(least, most int64) {
				p.eventually(func() string {
					var count int64
					p.optional("Backlog", func(ctx context.Context) (err error) {
						count, err = m.bound.(sdk.Backlogger).Backlog(ctx)
						return err
					})
					if count < least || count > most {
						return fmt.Sprintf("the backlog is %d, not between %d and %d", count, least, most)
					}
					return ""
				})
			}
			reaches(150, 200)
			m.ackAll()
			m.acks(ids...)
			reaches(0, 0)
		},
	},
}

func checkOptions(p *probe, options []sdk.Option) {
	seen := map[string]bool{}
	for _, option := range options {
		for _, name := range append([]string{option.Name}, option.Aliases...) {
			if name == "" || seen[name] {
				p.failf("the option name %q is empty or used twice", name)
			}
			seen[name] = true
		}
		if option.Default != "" {
			_, err := option.Normalize(option.Default)
			p.must("the default of option "+option.Name, err)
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
