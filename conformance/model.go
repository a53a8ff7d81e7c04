package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

var modelCases = []testCase{
	{
		id: "model/queue", rule: "11.1",
		cause: "Joining, leaving and settling race with fetching. Fix any other failing case first.",
		run:   func(p *probe) { newModel(p).play() },
	},
	{
		id: "model/partitions", rule: "11.1",
		cause: "A change of a partition's owner races with fetching. Fix any other failing case first.",
		run:   func(p *probe) { newModel(p, partitioned(modelSeats)).play() },
	},
}

const (
	modelSteps = 300
	modelSeats = 3
	// A change of members can take a log seconds, and a kill a session timeout.
	modelChanges = 6
	modelKills   = 1
	// shownSteps is how much history a failure prints.
	shownSteps = 14
)

// model plays random steps on one group, and checks the history.
type model struct {
	p     *probe
	dice  *rand.Rand
	out   *producer
	group *group
	// seats holds the live members. A partitioned member's seat is its instance index.
	seats []*member
	sent  []string

	// The probe's lock guards the rest.
	history []string
	// upheaval is the serial of the last message made before a member left or
	// died. Such a message may have been fetched by it, and so may come late.
	upheaval int
	latest   map[memberLane]string
	// suspect is the message that a failure is about.
	suspect string
}

type memberLane struct {
	member *member
	lane   lane
}

func newModel(p *probe, options ...producerOption) *model {
	out, g := p.pipe(append(options, func(o *producer) { o.spec.PartitionCount = modelSeats })...)
	m := &model{
		p: p, dice: rand.New(rand.NewPCG(p.runner.Seed, uint64(len(options)))), out: out, group: g,
		seats: make([]*member, out.partitions), latest: map[memberLane]string{},
	}
	p.epilogue, g.observe = m.recount, m.observe
	return m
}

// script draws the steps ahead, so that the seed alone decides them.
func (m *model) script() []func(roll int) {
	kinds := []func(int){m.send, m.send, m.ack, m.ack, m.ack, m.release}
	steps := make([]func(int), modelSteps)
	for i := range steps {
		steps[i] = kinds[m.dice.IntN(len(kinds))]
	}
	for i, place := range m.dice.Perm(modelSteps)[:modelChanges+modelKills] {
		if i < modelChanges {
			steps[place] = m.change
		} else if m.p.caps.Durable && m.p.runner.killable {
			steps[place] = m.kill
		}
	}
	return steps
}

func (m *model) play() {
	m.p.together(2, func(seat int) { m.join(seat) })
	for _, step := range m.script() {
		step(m.dice.IntN(1 << 20))
	}
	m.note("all members ack everything")
	m.p.together(len(m.seats), func(seat int) {
		if m.seats[seat] == nil {
			m.join(seat)
		}
		m.seats[seat].ackAll()
	})
	m.p.await(func() string {
		for _, id := range m.sent {
			if m.group.unacked([]string{id}) != "" {
				m.suspect = id
				return "loss: " + m.group.unacked(m.sent)
			}
		}
		return ""
	})
}

func (m *model) send(roll int) {
	messages := m.out.numbered(1 + roll%4)
	m.note("send %s", strings.Join(idsOf(messages), " "))
	m.sent = append(m.sent, m.out.put(messages...)...)
}

func (m *model) ack(roll int) { m.settle(roll, sdk.Ack, "acks") }

func (m *model) release(roll int) { m.settle(roll, sdk.Release, "releases") }

// settle ends up to two of the deliveries in hand, if there soon are any.
func (m *model) settle(roll int, action sdk.Action, verb string) {
	m.linger()
	m.p.update(func() {
		for _, pick := range []int{roll, roll >> 10} {
			held := slices.DeleteFunc(slices.Clone(m.group.all), func(d *delivery) bool { return !d.held() })
			if len(held) > 0 {
				d := held[pick%len(held)]
				m.log("%s %s %s", d.member.label, verb, d.id)
				d.member.decide(d, action)
			}
		}
	})
}

// linger waits a moment for a delivery to be in hand. None may be due.
func (m *model) linger() {
	m.p.watchFor(10*time.Millisecond, func() bool { return slices.ContainsFunc(m.group.all, (*delivery).held) })
}

// change fills a seat, or empties it.
func (m *model) change(roll int) {
	seat := roll % len(m.seats)
	leaver := m.seats[seat]
	if leaver == nil {
		m.join(seat)
		return
	}
	m.upset(leaver.label+" leaves", leaver.leave)
	m.seats[seat] = nil
}

func (m *model) join(seat int, options ...memberOption) {
	if m.out.spec.Partitioned {
		options = append(options, instance(seat, len(m.seats)))
	}
	m.seats[seat] = m.group.join(append(options, window(8), func(joiner *member) {
		joiner.label, _, _ = strings.Cut(joiner.label, " of ")
		m.note("%s joins", joiner.label)
	})...)
}

func (m *model) kill(int) {
	m.upset("the program is killed, and its members bind again", m.p.crash)
	m.out = m.out.again()
	m.p.together(len(m.seats), func(seat int) {
		if old := m.seats[seat]; old != nil {
			m.join(seat, replacing(old))
		}
	})
}

// upset makes a change after which fetched messages go back to the group.
func (m *model) upset(event string, change func()) {
	// Some messages are on their way, so that there is something to lose.
	m.send(3)
	m.linger()
	m.p.update(func() { m.upheaval = m.p.serial })
	m.note("%s", event)
	change()
}

// observe checks a delivery against the history before it.
func (m *model) observe(d *delivery) {
	m.log("%s gets %s", d.member.label, d.id)
	violation := func(format string, args ...any) {
		if m.p.ctx.Err() == nil {
			m.suspect = d.id
			m.p.end(&verdict{seen: fmt.Sprintf(format, args...)})
		}
	}
	from, known := m.p.sent[d.id]
	earlier := m.group.byID[d.id]
	earlier = earlier[:len(earlier)-1]
	if !known {
		violation("%s got %s, which was never sent", d.member.label, describe(d.Payload))
	}
	if i := slices.IndexFunc(earlier, (*delivery).held); i >= 0 && d.held() {
		violation("double ownership: %s got %s while %s held it", d.member.label, d.id, earlier[i].member.label)
	}
	if len(earlier) > 0 {
		return
	}
	its := memberLane{d.member, m.p.laneOf(d)}
	if latest := m.latest[its]; m.p.sent[latest].serial < from.serial {
		m.latest[its] = d.id
	} else if from.serial > m.upheaval {
		violation("wrong order: %s got %s for the first time after %s, which was sent later", d.member.label, d.id, latest)
	}
}

func (m *model) note(format string, args ...any) { m.p.update(func() { m.log(format, args...) }) }

func (m *model) log(format string, args ...any) {
	if m.p.ctx.Err() == nil {
		m.history = append(m.history, fmt.Sprintf(format, args...))
	}
}

// recount gives the seed, and the last events that bear on the failure: those
// of the suspect, and those that name no message.
func (m *model) recount() string {
	var shown []string
	for i, event := range m.history {
		if m.suspect == "" || !strings.Contains(event, subjectMark) || slices.Contains(strings.Fields(event), m.suspect) {
			shown = append(shown, fmt.Sprintf("\n  %4d  %s", i+1, event))
		}
	}
	return fmt.Sprintf("\nHistory, with seed %d:%s", m.p.runner.Seed, strings.Join(shown[max(0, len(shown)-shownSteps):], ""))
}
