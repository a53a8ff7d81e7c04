package journey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// window has room for all that a scene has unsettled.
const window = 200

// scene is one destination in one setting, with the steps that can be taken on it.
type scene struct {
	Setting
	p     *probe.Probe
	out   *probe.Producer
	group *probe.Group
	// remote is where the second of a pair is bound.
	remote *rig.Process
	// members read the subscription, and returns the return path.
	members, returns []*probe.Member
	watches          map[*probe.Member]watch
	roster           *probe.Member
	// feeder makes the transactions that send.
	feeder *probe.Member
	// absent is another group, which has no member until the end.
	absent *probe.Group
	// owed judges the group, and owedAbsent the absent one.
	owed, owedAbsent *oracle
	// parks counts the calls that have parked, to tell their reasons apart.
	parks int
	// outage says that the broker has been disturbed.
	outage bool
}

// watch is a running call of Watch.
type watch struct {
	lost   context.Context
	cancel context.CancelFunc
}

// newScene returns nil for a setting that the binder refuses.
func newScene(p *probe.Probe, setting Setting, remote *rig.Process, number int) *scene {
	s := &scene{Setting: setting, p: p, remote: remote, watches: map[*probe.Member]watch{}}
	if s.transactional {
		if s.feeder = p.Feeder(8); s.feeder == nil {
			return nil
		}
	}
	if s.reading == pair && p.Caps.Rebalances {
		s.partitioned = true
	}
	d := p.Destination()
	s.group, s.absent = d.Group(fmt.Sprint("a", number)), d.Group(fmt.Sprint("b", number))
	options := []probe.ProducerOption{s.Producing}
	if s.required {
		options = append(options, probe.Requiring(s.group, s.absent))
	}
	if s.reading == anonymous {
		d.Use(sdk.AnonymousGroup)
		s.group = d.Anonymous()
	}
	s.out = d.Producer(options...)
	s.group.Label, s.absent.Label = "the subscription ("+s.Name+")", "another group ("+s.Name+")"
	s.owed, s.owedAbsent = newOracle(p, s.group), newOracle(p, s.absent)
	s.owed.out, s.owedAbsent.out, s.owed.shared = s.out, s.out, s.reading == pair
	if !s.required { // Retention may end before a slow journey does.
		s.absent.Join(s.consuming).Leave()
	}
	s.members = make([]*probe.Member, s.seats())
	s.bind(false)
	return s
}

func (s *scene) consuming(m *probe.Member) {
	s.Consuming(m)
	m.Spec.Window.Messages, m.Spec.Transactional = window, s.transactional
}

func (s *scene) remoteOrHome() *rig.Process {
	if s.p.Caps.Shared {
		return s.remote
	}
	return s.p.Home
}

// ownPartitions reports whether each member has the partition of its seat.
func (s *scene) ownPartitions() bool {
	return s.out.Spec.Partitioned && !s.p.Caps.Rebalances && (s.reading == instances || s.reading == following)
}

func (s *scene) seats() int {
	switch {
	case s.ownPartitions():
		return s.out.Partitions
	case s.reading == pair && (!s.p.Caps.Rebalances || s.out.Partitions > 1):
		return 2
	}
	return 1
}

func (s *scene) seat(i int) probe.MemberOption {
	return func(m *probe.Member) {
		s.consuming(m)
		switch {
		case s.reading == following:
			probe.Following(i, s.out.Partitions)(m)
		case s.ownPartitions():
			probe.Instance(i, s.out.Partitions)(m)
		case s.reading == alone && s.partitioned: // These mean nothing to a member that is not partitioned.
			m.Spec.InstanceIndex, m.Spec.InstanceCount = 1, 2
		case i > 0:
			m.Process = s.remoteOrHome()
		}
	}
}

// bind fills the seats that have no live member, under the old identities or new ones.
func (s *scene) bind(replacing bool) {
	p := s.p
	if s.reading == following {
		s.roster, _ = s.group.JoinRoster(s.out.Partitions)
	}
	p.Together(len(s.members), func(i int) {
		old := s.members[i]
		if _, live := s.watches[old]; live {
			return
		}
		options := []probe.MemberOption{s.seat(i)}
		if replacing {
			options = append(options, probe.Replacing(old))
		}
		s.members[i] = s.group.Join(options...)
	})
	if s.reading != anonymous && !p.Caps.ReplaysToGroup {
		s.returns = make([]*probe.Member, 1)
		if s.ownPartitions() {
			s.returns = make([]*probe.Member, len(s.members))
		}
		p.Together(len(s.returns), func(i int) { s.returns[i] = s.members[i].WithReturns() })
	}
	for _, m := range s.consumers() {
		if _, live := s.watches[m]; !live {
			ctx, cancel := context.WithCancel(p.Ctx)
			s.watches[m] = watch{ctx, cancel}
			if p.Caps.Watches {
				s.watches[m] = watch{m.Watch(ctx), cancel}
			}
		}
	}
	if s.reading == pair && p.Caps.Rebalances && !s.outage {
		s.group.Steady(s.out, s.members...)
	}
}

func (s *scene) consumers() []*probe.Member { return slices.Concat(s.members, s.returns) }

// unbind closes the consumers, but for the second of a pair if that stays. Unless that is clean, settlements may be lost.
func (s *scene) unbind(clean, secondStays bool) {
	s.p.Update(func() {
		s.owed.upset = true
		for _, e := range s.owed.entries {
			settled := !e.due || e.rounds > 0
			e.mayCome = e.mayCome || settled && (!clean || e.behindGap || s.p.Caps.Unordered)
			e.unordered = e.unordered || e.released
			if s.reading == anonymous {
				e.due, e.mayCome = false, e.delayed && !e.seen
			}
		}
	})
	leavers := s.consumers()
	if secondStays && s.reading == pair && len(s.members) > 1 {
		leavers = slices.Delete(leavers, 1, 2)
	}
	for _, m := range leavers {
		s.watches[m].cancel()
		s.p.AwaitEnd(s.watches[m].lost, "Watch")
		delete(s.watches, m)
	}
	if s.roster != nil {
		leavers = append(leavers, s.roster)
	}
	s.p.LeaveAll(leavers)
}

// expect notes messages that are about to be sent.
func (s *scene) expect(messages []sdk.Message, change func(*entry)) (entries []*entry) {
	s.p.Update(func() {
		for i, id := range sample.IDsOf(messages) {
			e := entry{id: id, partition: messages[i].Partition, due: true, delayed: messages[i].Delay > 0}
			if change != nil {
				change(&e)
			}
			entries = append(entries, s.owed.add(e))
			s.owedAbsent.add(e)
		}
	})
	return entries
}

// forget notes that a message will not come after all.
func (o *oracle) forget(id string) {
	if e := o.byID[id]; e != nil {
		e.due = false
	}
	delete(o.byID, id)
}

// put sends batches that are expected, of which the binder may refuse the messages in refusable.
func (s *scene) put(refusable []string, batches ...[]sdk.Message) {
	p := s.p
	batches = slices.DeleteFunc(batches, func(batch []sdk.Message) bool { return len(batch) == 0 })
	if s.feeder != nil {
		var outputs []sdk.Output
		for _, batch := range batches {
			outputs = append(outputs, s.out.Results(batch...))
		}
		s.feeder.Feed(outputs...)
		return
	}
	var posted []*probe.PostedBatch
	for _, batch := range batches {
		posted = append(posted, s.out.Post(batch...))
	}
	for _, f := range posted {
		ids := sample.IDsOf(f.Messages)
		for i, outcome := range p.Outcomes(f) {
			if errors.Is(outcome, sdk.ErrRefused) && slices.Contains(refusable, ids[i]) {
				p.Update(func() { s.owed.forget(ids[i]); s.owedAbsent.forget(ids[i]) })
			} else if outcome != nil {
				p.Stop(&verdict.Verdict{Rule: "2.1", Symptom: verdict.Unconfirmed, Seen: fmt.Sprintf("%s (%s) was %s", ids[i], s.Name, sample.Fate(outcome))})
			}
		}
	}
}

// arrive waits until all that is due is in hand. After an outage a consumer may break once more, and all are bound again.
func (s *scene) arrive() {
	p := s.p
	p.Eventually(func() string {
		broken := false
		p.Await(func() string {
			broken = s.outage && slices.ContainsFunc(s.consumers(), func(m *probe.Member) bool { return m.Broken })
			if waiting := s.owed.waiting(); len(waiting) > 0 && !broken {
				return s.group.Label + " lacks " + sample.List(waiting)
			}
			return ""
		})
		if !broken {
			return ""
		}
		s.unbind(false, false)
		s.bind(true)
		return "new consumers of " + s.group.Label + " keep breaking"
	})
}

// catchUp is arrive, and then uses sentinels to bring out what is not due.
func (s *scene) catchUp() {
	s.arrive()
	if s.reading == pair && s.p.Caps.Rebalances {
		s.group.Steady(s.out, s.members...)
	} else {
		s.group.Gets(s.out.Sentinels()...)
	}
	s.arrive()
}

// settle ends the deliveries in hand for which there is an action, in one call of
// each consumer. A transactional one commits all that a transaction may have.
func (s *scene) settle(actions map[*entry]sdk.Action) {
	s.parks++
	consumers := s.consumers()
	s.p.Together(len(consumers), func(i int) {
		m := consumers[i]
		var held, committed, rest []*probe.Delivery
		var restActions []sdk.Action
		s.p.Update(func() {
			held = slices.DeleteFunc(slices.Clone(m.All), func(d *probe.Delivery) bool { return !d.Held() })
			gap := len(s.owed.waiting()) > 0
			for _, d := range held {
				e := s.owed.byID[d.ID]
				action := actions[e]
				gap = gap || action != sdk.Ack && action != sdk.Park
				if action == 0 {
					continue
				}
				if action == sdk.Park {
					e.reason = fmt.Sprintf("%s failed in call %d:\n\t\"naïve\" input", d.ID, s.parks)
					d.ParkReason = e.reason
				}
				e.behindGap = gap
				if s.transactional && !gap {
					committed = append(committed, d)
				} else {
					rest, restActions = append(rest, d), append(restActions, action)
				}
			}
		})
		for _, d := range committed {
			if d.ParkReason != "" {
				m.ParkInTransaction(d)
			}
		}
		s.p.Update(func() {
			for _, d := range slices.Concat(committed, rest) {
				e := s.owed.byID[d.ID]
				e.settled(actions[e], s.p.Caps)
			}
		})
		if len(committed) > 0 {
			m.Commit(committed)
		}
		if len(rest) > 0 {
			m.SettleInTurn(restActions, rest...)
		}
	})
}

// all gives every message the same action.
func (s *scene) all(action sdk.Action) map[*entry]sdk.Action {
	return assign(map[*entry]sdk.Action{}, action, s.owed.entries)
}

func assign(actions map[*entry]sdk.Action, action sdk.Action, sets ...[]*entry) map[*entry]sdk.Action {
	for _, e := range slices.Concat(sets...) {
		actions[e] = action
	}
	return actions
}

// listing is a checked listing of the parked messages, which holds them.
type listing struct {
	*probe.Member
	s      *scene
	listed []*probe.Delivery
}

func (s *scene) list() listing {
	g := s.group.Destination.GroupNamed(cmp.Or(s.group.Name, sdk.AnonymousGroup))
	g.Label = s.group.Label
	m := g.Parked(s.Consuming)
	return listing{m, s, s.owed.checkListing(m, s.outage)}
}

// settle ends those of the messages that are listed. Nothing is sent back to an anonymous consumer.
func (l listing) settle(action sdk.Action, entries []*entry) {
	if l.s.reading == anonymous && action != sdk.Ack {
		return
	}
	var chosen []*probe.Delivery
	l.s.p.Update(func() {
		for _, d := range l.listed {
			if e := l.s.owed.byID[d.ID]; slices.Contains(entries, e) {
				e.settled(action, l.s.p.Caps)
				chosen = append(chosen, d)
			}
		}
	})
	if len(chosen) > 0 {
		l.Settle(action, chosen...)
	}
}
