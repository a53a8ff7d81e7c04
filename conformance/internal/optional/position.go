// Package optional has the cases for rosters, transactions, positions and replies, which only some binders have.
package optional

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Cases lists them.
func Cases() []probe.Case {
	return slices.Concat(rosterCases, transactionCases, largeTransactionCases, lagCases, seekCases, laterSeekCases, replyCases)
}

var lagCases = []probe.Case{
	{
		ID: "lag/partitions", Rule: "14.1", Needs: rig.Implementing("LagReporter"),
		Cause: "Lag looks at one partition or one page, at the whole destination, or at another group, or leaves out unused partitions.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			g := d.Group("a")
			out := d.Producer(probe.PartitionedIfAble(p.Size(3, 12, 40)), probe.Requiring(g, d.Group("b")))
			var as []probe.MemberOption
			if out.Spec.Partitioned {
				as = append(as, probe.Instance(0, out.Partitions))
			}
			members := g.Readers(out, probe.Acking)
			awaitLag(p, g, as, func(all []sdk.Position) bool { return len(all) == out.Partitions && backlogOf(all) == 0 },
				"each partition, though none has had a message")
			g.Acks(out.Send(3 * out.Partitions)...)
			awaitLag(p, g, as, func(all []sdk.Position) bool {
				return len(all) == out.Partitions && !slices.ContainsFunc(all, func(at sdk.Position) bool { return at.Backlog != 0 || at.Consumers != 1 })
			}, "no backlog and one consumer in each partition")
			p.LeaveAll(members)

			var ids []string
			waiting := func(partition int) int { return cmp.Or(max(partition, 0), 1100) }
			for partition := range out.Partitions {
				ids = append(ids, out.Put(out.NumberedIn(partition, waiting(partition))...)...)
			}
			awaitLag(p, g, append(as, probe.Within(p.Elsewhere())), func(all []sdk.Position) bool {
				named := map[int]bool{}
				for _, at := range all {
					if at.Destination == d.Name && at.Consumers == 0 && at.Owner == "" && (!out.Spec.Partitioned || at.Backlog == int64(waiting(at.Partition))) {
						named[at.Partition] = true
					}
				}
				return len(named) == out.Partitions && backlogOf(all) == len(ids)
			}, "no consumers, 1100 messages in partition 0, and in each other as many as its number")
			g.Readers(out, probe.Acking)
			if got := g.Gets(ids...); slices.ContainsFunc(got, func(d *probe.Delivery) bool { return d.Redelivered }) && !p.Caps.Duplicates {
				p.Failf("after Lag, a first delivery was marked as redelivered")
			}
		},
	},
	{
		ID: "lag/held", Rule: "14.1", Needs: rig.Implementing("LagReporter"),
		Cause: "The position is that of the last fetch, parked messages are counted, or Lag joins the group.",
		Run: func(p *probe.Probe) {
			h := p.Holding(20)
			h.Settle(sdk.Ack, h.Got[:5]...)
			h.Park(h.Got[5:8]...)
			h.Settle(sdk.Release, h.Got[8:10]...)
			h.IDs = append(h.IDs, h.IDs[8:10]...)
			h.Gets(h.IDs...)
			awaitLag(p, h.Group, nil, func(all []sdk.Position) bool {
				return backlogOf(all) <= 12 && slices.ContainsFunc(all, func(at sdk.Position) bool { return at.Consumers == 1 })
			}, "one consumer, and no more than the 12 messages that it holds")
			h.HasOnly(h.IDs...)
			h.Leave()
			next := h.Got[8]
			awaitLag(p, h.Group, nil, func(all []sdk.Position) bool {
				return backlogOf(all) == 12 && !slices.ContainsFunc(all, func(at sdk.Position) bool {
					return at.Backlog > 0 && at.Offset != next.Offset && (p.Caps.Seeks || at.Offset != sdk.NoOffset)
				})
			}, fmt.Sprintf("the 12 messages that were left unsettled, from offset %d or NoOffset", next.Offset))

			// The next to handle is the first that is not settled, and then the one behind the last.
			for _, skipped := range []int{1, 0} {
				m := h.Group.Afresh().Join()
				got := m.Gets(h.IDs[8 : 9+11*skipped]...)
				m.Settle(sdk.Ack, got[skipped:]...)
				if skipped == 0 {
					m.AckAll()
					m.Acks(h.Out.Put(sdk.Message{Payload: h.Out.Numbered(1)[0].Payload, Key: next.Key})...)
				}
				m.Leave()
				awaitLag(p, h.Group, nil, func(all []sdk.Position) bool {
					at := all[max(0, slices.IndexFunc(all, func(at sdk.Position) bool { return at.Partition == next.Partition }))]
					return min(backlogOf(all), 1) == skipped && (!p.Caps.Seeks || at.Offset == next.Offset+int64(13*(1-skipped)))
				}, fmt.Sprintf("a backlog from offset %d while that is not settled, and none at the end", next.Offset))
			}
		},
	},
	{
		ID: "lag/parked", Rule: "14.7", Needs: append(rig.Implementing("LagReporter"), rig.Capability("Parks")),
		Cause: "Lag does not read ConsumerSpec.Parked, or counts what has been replayed or removed.",
		Run: func(p *probe.Probe) {
			h := p.Holding(12)
			counts := func(want int) {
				awaitLag(p, h.Group, []probe.MemberOption{func(m *probe.Member) { m.Spec.Parked = true }},
					func(all []sdk.Position) bool { return backlogOf(all) == want }, fmt.Sprint(want, " parked messages"))
			}
			counts(0)
			h.WithReturns()
			h.Park(h.Got[:7]...)
			counts(7)
			listing := h.Group.Parked()
			listing.SettleInTurn([]sdk.Action{sdk.Ack, sdk.Return}, listing.GetsAny(4)...)
			listing.Leave()
			counts(3)
		},
	},
	{
		ID: "lag/no-subscription", Rule: "14.2", Needs: rig.Implementing("LagReporter"),
		Cause: "Lag declares the subscription in order to read it, or reports a missing one as empty.",
		Run: func(p *probe.Probe) {
			d := p.Destination()
			out := d.Producer()
			for _, g := range []*probe.Group{d.Group("a"), d.Group("a"), p.Destination().Group("a")} {
				p.Optional("Lag", func(ctx context.Context) error {
					got, err := g.Lag(ctx)
					if errors.Is(err, sdk.ErrInvalid) {
						return nil
					}
					return cmp.Or(err, fmt.Errorf("a group that does not exist has the positions %+v", got))
				})
			}
			if outcome := p.Outcomes(out.Post(out.Numbered(1)...))[0]; outcome == nil && !p.Caps.Retains && !p.Caps.DropsUnroutable {
				p.Failf("after Lag, a message that no subscription could get was confirmed")
			}
		},
	},
}

func awaitLag(p *probe.Probe, g *probe.Group, as []probe.MemberOption, right func([]sdk.Position) bool, due string) {
	p.Eventually(func() string {
		var all []sdk.Position
		p.Optional("Lag", func(ctx context.Context) (err error) {
			all, err = g.Lag(ctx, as...)
			return err
		})
		if !right(all) {
			return fmt.Sprintf("Lag returned %+v; want %s", all, due)
		}
		return ""
	})
}

func backlogOf(all []sdk.Position) (sum int) {
	for _, at := range all {
		sum += int(at.Backlog)
	}
	return sum
}

var needsSeeks = []rig.Need{rig.Capability("Seeks")}

var seekCases = []probe.Case{
	{
		ID: "seek/locates", Rule: "14.3", Needs: needsSeeks,
		Cause: "The time is rounded or not included, or a partition with nothing that late is left out or starts again.",
		Run: func(p *probe.Probe) {
			h := newHistory(p)
			for _, at := range append(h.moments(), h.starts[1].Add(time.Millisecond), time.Unix(0, 0), time.Now().AddDate(300, 0, 0)) {
				positions := h.locate(at)
				for _, position := range positions {
					from := slices.DeleteFunc(h.from(at), func(d *probe.Delivery) bool { return d.Partition != position.Partition })
					if position.Backlog != int64(len(from)) || len(from) > 0 && position.Offset != from[0].Offset || len(from) == 0 && position.Offset <= h.last[position.Partition] {
						p.Failf("Locate for %v returned %+v, where %d messages are from then on, and the last has offset %d", at, position, len(from), h.last[position.Partition])
					}
				}
				if len(positions) != h.out.Partitions {
					p.Failf("Locate described %d of %d partitions", len(positions), h.out.Partitions)
				}
			}
			h.ackRest()
			h.group.Afresh().Join().GetsOnly(h.out)
		},
	},
	{
		ID: "seek/moves", Rule: "14.4", Needs: needsSeeks,
		Cause: "Seek moves one way only or some partitions, keeps the acks beyond the old offset, or moves other groups too.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := newHistory(p)
			h.reader.Leave()
			other := h.group.Destination.Group("b").Join(probe.Acking)
			other.Acks(idsOf(h.all)...)
			other.Leave()
			for _, at := range h.moments() {
				to, seeker := h.locate(at), seekerOf(p, p.Elsewhere())
				p.Must("Seek", p.Call(func(ctx context.Context) error { return seeker.Seek(ctx, h.group.Spec(), to) }))
				m := h.group.Afresh().Join()
				m.GetsOnly(h.out, idsOf(h.from(at))...)
				m.InOrder()
				m.Leave()
			}
			other.Group.Afresh().Join().GetsOnly(h.out)
		},
	},
	{
		ID: "seek/with-members", Rule: "14.5", Needs: needsSeeks,
		Cause: "Only the members in this process, or those that hold messages, are looked for; or the group moves before that.",
		Fits:  verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := newHistory(p)
			to, seeker := h.locate(h.moments()[0]), seekerOf(p, p.Home)
			fails := func() {
				if p.Call(func(ctx context.Context) error { return seeker.Seek(ctx, h.group.Spec(), to) }) == nil {
					p.Failf("Seek succeeded while the group had a member")
				}
			}
			fails()
			h.ackRest()
			idle := h.group.Afresh().Join(probe.Within(p.Elsewhere()))
			fails()
			idle.Acks(h.out.Sentinels()...)
			fails()
			idle.GetsOnly(h.out)
			idle.Successor().GetsOnly(h.out)
		},
	},
	{
		ID: "seek/since", Rule: "14.6", Needs: needsSeeks,
		Cause: "Since is not read, is rounded, or applies to one partition; or one with nothing that late starts again.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			h := newHistory(p)
			for _, at := range h.moments() {
				m := h.group.Destination.Anonymous().Join(probe.Acking, func(m *probe.Member) { m.Spec.Since = at })
				m.GetsOnly(h.out, idsOf(h.from(at))...)
				m.InOrder()
				m.Leave()
			}
		},
	},
}

// history is a log that was written in three bursts, of which the later ones
// leave partitions out. Its reader has acked all but the first message.
type history struct {
	p      *probe.Probe
	out    *probe.Producer
	group  *probe.Group
	reader *probe.Member
	all    []*probe.Delivery
	times  map[*probe.Delivery]time.Time
	// starts has the time of each burst's first message, and last each partition's last offset.
	starts []time.Time
	last   map[int]int64
}

func newHistory(p *probe.Probe) *history {
	return historyOf(p, p.Size(3, 12, 40), func(partitions int) []int { return []int{3 * partitions, max(1, partitions-1), 1} })
}

func historyOf(p *probe.Probe, partitions int, bursts func(partitions int) []int) *history {
	const gap = 300 * time.Millisecond
	h := &history{p: p, times: map[*probe.Delivery]time.Time{}, last: map[int]int64{}}
	h.out, h.group = p.Pipe(probe.PartitionedIfAble(partitions))
	counts := bursts(h.out.Partitions)
	h.reader = h.group.Join(probe.Window(counts[0] + counts[1] + counts[2] + 100))
	for _, count := range counts {
		p.Pause(gap)
		before := time.Now().Add(-gap / 2)
		burst := h.reader.Gets(h.out.Send(count)...)
		for _, d := range burst {
			// The broker's clock counts, where a delivery shows it.
			h.times[d], h.last[d.Partition] = cmp.Or(d.Time, before), d.Offset
		}
		first := slices.MinFunc(burst, func(a, b *probe.Delivery) int { return h.times[a].Compare(h.times[b]) })
		h.all, h.starts = append(h.all, burst...), append(h.starts, h.times[first])
	}
	h.reader.Settle(sdk.Ack, h.all[1:]...)
	p.Pause(gap)
	return h
}

func (h *history) ackRest() {
	h.reader.Settle(sdk.Ack, h.all[0])
	h.reader.Leave()
}

// moments are the time of a message, one between bursts, one after all, and one before all.
func (h *history) moments() []time.Time {
	return []time.Time{
		h.starts[1].In(time.FixedZone("east", 5*3600)), h.starts[2].Add(-100 * time.Millisecond),
		h.starts[2].Add(200 * time.Millisecond), h.starts[0].AddDate(-1, 0, 0),
	}
}

func (h *history) from(at time.Time) []*probe.Delivery {
	return slices.DeleteFunc(slices.Clone(h.all), func(d *probe.Delivery) bool { return h.times[d].Before(at) })
}

func (h *history) locate(at time.Time) (positions []sdk.Position) {
	seeker := seekerOf(h.p, h.p.Home)
	h.p.Must("Locate", h.p.Call(func(ctx context.Context) (err error) {
		positions, err = seeker.Locate(ctx, h.group.Spec(), at)
		return err
	}))
	return positions
}

func seekerOf(p *probe.Probe, process *rig.Process) sdk.Seeker {
	seeker, ok := process.Unwrapped.(sdk.Seeker)
	if !ok {
		p.Failf("the binder declares Seeks, and is no sdk.Seeker")
	}
	return seeker
}

func idsOf(deliveries []*probe.Delivery) (ids []string) {
	for _, d := range deliveries {
		ids = append(ids, d.ID)
	}
	return ids
}
