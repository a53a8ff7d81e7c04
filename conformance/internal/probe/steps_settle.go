package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// HandlerTime is how long a case holds a delivery to see that the binder waits for it.
const HandlerTime = time.Second

// Holder is the only member of a group, with messages in hand.
type Holder struct {
	*Member
	Out *Producer
	IDs []string
	Got []*Delivery
}

// Holding is the usual start of a case about settling.
func (p *Probe) Holding(n int) Holder {
	out, g := p.Pipe()
	messages := out.Numbered(n)
	for i := range messages {
		// One key keeps them in one partition, however many the broker has made.
		messages[i].Key = []byte("held")
	}
	ids := out.Put(messages...)
	m := g.Join(Window(max(DefaultWindow.Messages, n+8)))
	return Holder{m, out, ids, m.gets(verdict.Incidental, ids)}
}

// Successor closes the member, and binds another to its group.
func (m *Member) Successor() *Member {
	m.Leave()
	return m.Group.Join()
}

// Rejects settles a stale token, followed by live ones, and checks that it alone fails.
func (m *Member) Rejects(stale sdk.Token, action sdk.Action, live ...sdk.Settlement) {
	m.p.Update(func() {
		for _, d := range m.All {
			if i := slices.IndexFunc(live, func(s sdk.Settlement) bool { return s.Token == d.Token }); i >= 0 {
				d.action = live[i].Action
			}
		}
	})
	var failures []sdk.Failure
	m.p.Must("Settle with a stale token", m.p.Call(func(ctx context.Context) (err error) {
		failures, err = m.SettleTokens(ctx, append([]sdk.Settlement{{Token: stale, Action: action, Reason: "stale"}}, live...))
		return err
	}))
	if len(failures) != 1 || failures[0].Token != stale || !errors.Is(failures[0].Err, sdk.ErrStale) {
		m.p.Failf("Settle reported %v, where one ErrStale was due for token %d", failures, stale)
	}
}

// JoinAll binds n members at the same time.
func (g *Group) JoinAll(n int, options ...MemberOption) []*Member {
	members := make([]*Member, n)
	g.p.Together(n, func(i int) { members[i] = g.Join(options...) })
	return members
}

// Take makes one Receive on a manual member.
func (m *Member) Take(limit sdk.Limit) (got []*Delivery) {
	m.p.Must("Receive, with messages waiting", m.p.Call(func(ctx context.Context) (err error) {
		got, err = m.Receive(ctx, limit)
		if err == nil && len(got) == 0 {
			return errors.New("it returned none")
		}
		return err
	}))
	return got
}

// Poll makes one Receive on a manual member, with a context that soon ends.
func (m *Member) Poll(wait time.Duration) (got []*Delivery) {
	m.p.Must("Receive, with a context that ends", m.p.Call(func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		got, err = m.Receive(ctx, sdk.Limit{Messages: 100, Bytes: 1 << 20})
		if len(got) > 0 || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return fmt.Errorf("it returned no message, and the error %s while the context's was %s", fmt.Sprint(err), fmt.Sprint(ctx.Err()))
	}))
	return got
}

// Watch runs Watch. The result ends when it returns, with its error as the cause.
func (m *Member) Watch(ctx context.Context) context.Context {
	lost, lose := context.WithCancelCause(context.Background())
	go func() {
		err := rig.Guarded(func() error { return m.Bound.(sdk.Watcher).Watch(ctx) })
		if err == nil {
			m.p.End(&verdict.Verdict{Rule: "9.8", Symptom: verdict.CallFailed, Seen: "Watch of " + m.Label + " returned, and did not say why"})
		}
		m.p.Inspect(err)
		lose(err)
	}()
	return lost
}

// AckAll has every member of the group ack what it holds, and all that it gets from now on.
func (g *Group) AckAll() {
	for _, m := range Read(g.p, func() []*Member { return slices.Clone(g.members) }) {
		m.AckAll()
	}
}

// BacklogReaches waits for the count to be within bounds.
func (m *Member) BacklogReaches(least, most int) {
	m.p.Eventually(func() string {
		var count int64
		m.p.Optional("Backlog", func(ctx context.Context) (err error) {
			count, err = m.Bound.(sdk.Backlogger).Backlog(ctx)
			return err
		})
		if count < int64(least) || count > int64(most) {
			return fmt.Sprintf("the backlog is %d, not between %d and %d", count, least, most)
		}
		return ""
	})
}

// Recalls has a second member join while the first takes its time over what is recalled.
func (p *Probe) Recalls(handling time.Duration) {
	out, g := p.SharedPipe()
	first := g.Join(func(m *Member) { m.Stubborn = true })
	ids := out.Send(5 * out.Partitions)
	held := first.Gets(ids...)
	var second *Member
	p.Together(2, func(i int) {
		if i == 0 {
			second = g.Join(Acking)
			return
		}
		p.AwaitThat(func() bool { return len(first.Recalls) > 0 }, "a second member joined, and Recall was not called on the first")
		// A handler that was already running takes a while to finish.
		p.Pause(handling)
		g.HasOnly(ids...)
		first.Settle(sdk.Ack, held...)
		first.AckAll()
	})
	g.Steady(out, first, second)
	g.HasOnly(ids...)
}
