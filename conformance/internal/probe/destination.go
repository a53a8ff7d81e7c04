package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Destination is a fresh name on the broker, which is removed after the case.
type Destination struct {
	p          *Probe
	Name       string
	groups     []string
	partitions int
	// owners has the message that came with each BrokerID.
	owners map[string]string
}

// Group is a subscription, with all that its members have received.
type Group struct {
	Received
	Destination *Destination
	members     []*Member
	// Name is empty for an anonymous subscription.
	Name string
	// observe, if set, sees each delivery while the probe's lock is held.
	Observe func(*Delivery)
}

// Destination returns a fresh one.
func (p *Probe) Destination() *Destination {
	return p.DestinationNamed(fmt.Sprintf("%s-d%d", p.Name, p.next(&p.names)))
}

// DestinationNamed is Destination, for a whole name.
func (p *Probe) DestinationNamed(name string) *Destination {
	d := &Destination{p: p, Name: name, partitions: 1, owners: map[string]string{}}
	p.Update(func() { p.destinations = append(p.destinations, d) })
	return d
}

// Group names a group without binding it. The name is the case's own, since on
// some brokers a group spans destinations.
func (d *Destination) Group(label string) *Group { return d.GroupNamed(d.p.Name + "-" + label) }

// GroupNamed is group, for a whole name.
func (d *Destination) GroupNamed(name string) *Group {
	g := &Group{Received: newReceived(d.p, "group "+strings.TrimPrefix(name, d.p.Name+"-")), Destination: d, Name: name}
	d.Use(g.Name)
	return g
}

// Anonymous returns a subscription without a group.
func (d *Destination) Anonymous() *Group {
	return &Group{Received: newReceived(d.p, "the anonymous subscription"), Destination: d}
}

// Use notes a group that is to be removed.
func (d *Destination) Use(group string) {
	d.p.Update(func() {
		if !slices.Contains(d.groups, group) {
			d.groups = append(d.groups, group)
		}
	})
}

// Remove deletes the destination and its groups.
func (d *Destination) Remove(ctx context.Context) error {
	d.p.Update(func() { clear(d.owners) })
	return d.p.Home.Binder.(sdk.Deleter).Delete(ctx, d.Name, d.groups, d.partitions)
}

// Pipe is the usual start of a case: a producer, and a group that it requires.
// Each has a group of its own, since one that spans destinations would rebalance them together.
func (p *Probe) Pipe(options ...ProducerOption) (*Producer, *Group) {
	d := p.Destination()
	label := "a"
	if n := p.next(&p.pipes); n > 1 {
		label = fmt.Sprint("a-", n)
	}
	g := d.Group(label)
	return d.Producer(append(options, Requiring(g))...), g
}

// SharedPipe is a pipe whose work several members can share.
func (p *Probe) SharedPipe() (*Producer, *Group) {
	if p.Caps.Rebalances {
		return p.Pipe(Partitioned(4))
	}
	return p.Pipe()
}

// bind insists on a Bind call. After an outage it tries again, as the host does.
func (p *Probe) bind(method string, attempt func() error) {
	p.Eventually(func() string {
		err := attempt()
		if err == nil {
			return ""
		}
		seen := fmt.Sprintf("%s: %v", method, err)
		if !p.outage.Load() {
			p.Stop(&verdict.Verdict{Rule: "1.2", Symptom: verdict.Unbound, Seen: seen})
		}
		return seen
	})
}

// Afresh returns the same group, without what it has received so far.
func (g *Group) Afresh() *Group { return g.Destination.GroupNamed(g.Name) }
