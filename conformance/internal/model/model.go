package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// shownSteps is how much history a failure prints.
const shownSteps = 14

// model plays random steps on one group, and checks the history.
type model struct {
	p     *probe.Probe
	plan  plan
	out   *probe.Producer
	group *probe.Group
	// seats holds the live members. A partitioned member's seat is its instance index.
	seats []*probe.Member
	sent  []string

	// The probe's lock guards the rest.
	history []string
	// upheaval is the serial of the last message made before a member left or
	// died. Such a message may have been fetched by it, and so may come late.
	upheaval int
	latest   map[memberLane]string
	// disturbed is set by a cut, after which the broker may deliver what a member still holds.
	disturbed bool
	// suspect is the message that a failure is about.
	suspect string
}

type memberLane struct {
	member *probe.Member
	lane   probe.Lane
}

func (drawn plan) play(p *probe.Probe) {
	if p.Rig.SharedProxy == nil {
		p.Intercept()
	}
	d := p.DestinationNamed(p.Name + drawn.spelling)
	g := d.Group("a" + drawn.spelling)
	out := d.Producer(probe.Requiring(g), func(o *probe.Producer) {
		o.Spec.PartitionCount = sample.AtMost(drawn.seats, p.Rig.Spec.Limits.Partitions)
		if drawn.partitioned {
			probe.Partitioned(drawn.seats)(o)
		}
	})
	m := &model{p: p, plan: drawn, out: out, group: g, seats: make([]*probe.Member, out.Partitions), latest: map[memberLane]string{}}
	p.Epilogue, g.Observe = m.recount, m.observe
	p.Together(len(m.seats)-len(m.seats)/3, func(seat int) { m.join(seat) })
	for _, each := range drawn.steps {
		each.act(m, each.roll)
	}
	m.finish()
}

// finish fills every seat, and waits until all that was sent is acked.
func (m *model) finish() {
	m.note("all members ack everything")
	m.p.Together(len(m.seats), func(seat int) {
		if m.seats[seat] == nil {
			m.join(seat)
		}
		m.seats[seat].AckAll()
		if m.disturbed {
			m.seats[seat].PersistUntilAcked(m.sent)
		}
	})
	rest := m.sent
	m.p.Await(func() string {
		for ; len(rest) > 0; rest = rest[1:] {
			if m.group.Unacked(rest[:1]) != "" {
				m.suspect = rest[0]
				return "loss: " + rest[0] + " was confirmed, and never came to be acked"
			}
		}
		return ""
	})
}

func (m *model) send(roll int) {
	messages := m.out.Numbered(1 + roll%4)
	m.note("send %s", strings.Join(sample.IDsOf(messages), " "))
	m.put(messages)
}

// burst sends many messages, among them some of awkward shapes.
func (m *model) burst(roll int) {
	messages := append(m.out.Specimens(), m.out.Numbered(roll%m.p.Size(100, 1200, 2500))...)
	m.note("send %d messages", len(messages))
	m.put(messages)
}

func (m *model) put(messages []sdk.Message) {
	if !m.disturbed {
		m.sent = append(m.sent, m.out.Put(messages...)...)
		return
	}
	m.sent = append(m.sent, m.out.Persist(m.out.Post(messages...))...)
	m.out = m.out.Latest()
}

// settleAll ends all that is in hand, with acks and releases mixed.
func (m *model) settleAll(roll int) {
	m.linger()
	m.p.Update(func() {
		m.log("all that is held is acked or released")
		for i, d := range m.group.All {
			if d.Held() {
				d.Member.Decide(d, []sdk.Action{sdk.Ack, sdk.Release}[roll>>(i%20)&1])
			}
		}
	})
}

func (m *model) idle(roll int) {
	wait := m.p.LongTime() / 10 * time.Duration(roll%100) / 100
	m.note("nothing happens for %v", wait)
	m.p.Pause(wait)
}

func (m *model) cut(int) {
	m.upset("the connections are cut", func() {
		m.p.Update(func() { m.disturbed = true })
		m.p.ExpectOutage()
		m.p.Network().Cut()
	})
}

func (m *model) ack(roll int) { m.settle(roll, sdk.Ack, "acks") }

func (m *model) release(roll int) { m.settle(roll, sdk.Release, "releases") }

// settle ends up to two of the deliveries in hand, if there soon are any.
func (m *model) settle(roll int, action sdk.Action, verb string) {
	m.linger()
	m.p.Update(func() {
		for _, pick := range []int{roll, roll >> 10} {
			held := slices.DeleteFunc(slices.Clone(m.group.All), func(d *probe.Delivery) bool { return !d.Held() })
			if len(held) > 0 {
				d := held[pick%len(held)]
				m.log("%s %s %s", d.Member.Label, verb, d.ID)
				d.Member.Decide(d, action)
			}
		}
	})
}

// linger waits a moment for a delivery to be in hand. None may be due.
func (m *model) linger() {
	m.p.WatchFor(10*time.Millisecond, func() bool { return slices.ContainsFunc(m.group.All, (*probe.Delivery).Held) })
}

// change fills a seat, or empties it.
func (m *model) change(roll int) {
	seat := roll % len(m.seats)
	leaver := m.seats[seat]
	if leaver == nil {
		m.join(seat)
		return
	}
	m.upset(leaver.Label+" leaves", leaver.Leave)
	m.seats[seat] = nil
}

func (m *model) join(seat int, options ...probe.MemberOption) {
	if m.out.Spec.Partitioned {
		options = append(options, probe.Instance(seat, len(m.seats)))
	}
	m.seats[seat] = m.group.Join(append(options, probe.Window(m.plan.window), func(joiner *probe.Member) {
		joiner.Label, _, _ = strings.Cut(joiner.Label, " of ")
		m.note("%s joins", joiner.Label)
	})...)
}

func (m *model) kill(int) {
	m.upset("the program is killed, and its members bind again", m.p.Crash)
	m.out = m.out.Again()
	m.p.Together(len(m.seats), func(seat int) {
		if old := m.seats[seat]; old != nil {
			m.join(seat, probe.Replacing(old))
		}
	})
}

// upset makes a change after which fetched messages go back to the group.
func (m *model) upset(event string, change func()) {
	// Some messages are on their way, so that there is something to lose.
	m.send(3)
	m.linger()
	m.p.Update(func() { m.upheaval = m.p.Serial })
	m.note("%s", event)
	change()
}

// observe checks a delivery against the history before it.
func (m *model) observe(d *probe.Delivery) {
	m.log("%s gets %s", d.Member.Label, d.ID)
	violation := func(format string, args ...any) {
		if m.p.Ctx.Err() == nil {
			m.suspect = d.ID
			m.p.End(&verdict.Verdict{Seen: fmt.Sprintf(format, args...)})
		}
	}
	from, known := m.p.Sent[d.ID]
	earlier := m.group.ByID[d.ID]
	earlier = earlier[:len(earlier)-1]
	if !known {
		violation("%s got %s, which was never sent", d.Member.Label, sample.Describe(d.Payload))
	}
	if m.disturbed {
		return
	}
	if i := slices.IndexFunc(earlier, (*probe.Delivery).Held); i >= 0 && d.Held() {
		violation("double ownership: %s got %s while %s held it", d.Member.Label, d.ID, earlier[i].Member.Label)
	}
	if len(earlier) > 0 || m.p.Caps.Unordered {
		return
	}
	its := memberLane{d.Member, m.p.LaneOf(d)}
	if latest := m.latest[its]; m.p.Sent[latest].Serial < from.Serial {
		m.latest[its] = d.ID
	} else if from.Serial > m.upheaval {
		violation("wrong order: %s got %s for the first time after %s, which was sent later", d.Member.Label, d.ID, latest)
	}
}

func (m *model) note(format string, args ...any) { m.p.Update(func() { m.log(format, args...) }) }

func (m *model) log(format string, args ...any) {
	if m.p.Ctx.Err() == nil {
		m.history = append(m.history, fmt.Sprintf(format, args...))
	}
}

// recount gives the seed, and the last events that bear on the failure: those
// of the suspect, and those that name no message.
func (m *model) recount() string {
	var shown []string
	for i, event := range m.history {
		if m.suspect == "" || !strings.Contains(event, sample.SubjectMark) || slices.Contains(strings.Fields(event), m.suspect) {
			shown = append(shown, fmt.Sprintf("\n  %4d  %s", i+1, event))
		}
	}
	return fmt.Sprintf("\nHistory, with seed %d, %d seats and a window of %d:%s", m.p.Rig.Seed, len(m.seats), m.plan.window, strings.Join(shown[max(0, len(shown)-shownSteps):], ""))
}
