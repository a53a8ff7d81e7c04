package conformance

import (
	"context"
	"fmt"
	"slices"

	"github.com/streamhost/streamhost/sdk"
)

// destination is a fresh name on the broker, which is removed after the case.
type destination struct {
	p          *probe
	name       string
	groups     []string
	partitions int
}

// group is a subscription, with all that its members have received.
type group struct {
	received
	destination *destination
	// name is empty for an anonymous subscription.
	name string
	// observe, if set, sees each delivery while the probe's lock is held.
	observe func(*delivery)
}

func (p *probe) destination() *destination {
	return p.destinationNamed(fmt.Sprintf("%s-d%d", p.name, p.next(&p.names)))
}

func (p *probe) destinationNamed(name string) *destination {
	d := &destination{p: p, name: name, partitions: 1}
	p.update(func() { p.destinations = append(p.destinations, d) })
	return d
}

// group names a group without binding it. The name is the case's own, since on
// some brokers a group spans destinations.
func (d *destination) group(label string) *group {
	g := &group{received: newReceived(d.p, "group "+label), destination: d, name: d.p.name + "-" + label}
	d.use(g.name)
	return g
}

func (d *destination) anonymous() *group {
	return &group{received: newReceived(d.p, "the anonymous subscription"), destination: d}
}

func (d *destination) use(group string) {
	d.p.update(func() {
		if !slices.Contains(d.groups, group) {
			d.groups = append(d.groups, group)
		}
	})
}

func (d *destination) remove(ctx context.Context) error {
	return d.p.home.binder.(sdk.Deleter).Delete(ctx, d.name, d.groups, d.partitions)
}

// pipe is the usual start of a case: a producer, and a group that it requires.
func (p *probe) pipe(options ...producerOption) (*producer, *group) {
	d := p.destination()
	g := d.group("a")
	return d.producer(append(options, requiring(g))...), g
}

// sharedPipe is a pipe whose work several members can share.
func (p *probe) sharedPipe() (*producer, *group) {
	if p.caps.Rebalances {
		return p.pipe(partitioned(4))
	}
	return p.pipe()
}

// bind insists on a Bind call. After an outage it tries again, as the host does.
func (p *probe) bind(method string, attempt func() error) {
	p.eventually(func() string {
		err := attempt()
		if err == nil {
			return ""
		}
		seen := fmt.Sprintf("%s: %v", method, err)
		if !p.outage.Load() {
			p.stop(&verdict{rule: "1.2", seen: seen,
				cause: "Topology that exists already, or is being created at the same time, is taken for an error."})
		}
		return seen
	})
}
