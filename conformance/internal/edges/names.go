// Package edges has the cases that try the rules on awkward names, contents and
// interleavings, and at the limits that a binder declares.
package edges

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/sample"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Cases lists them.
func Cases() []probe.Case {
	return slices.Concat(nameCases, contentCases, limitCases, optionCases, interleavingCases, parkCases, apartCases)
}

// spellings are what escaping, folding and patterns tend to confuse.
var spellings = []string{
	"a.b", "a-b", "a_b", "A.b", "a:b", "a/b", "a b", "ab", "a..b", "a.b.", "a%2Eb", "a%2Fb", "a_2Eb", "a.*", "a.#", "a.>", "a%", "a'b\"", "a\\b", "a.é", "a.è",
	"a.e\u0301", "a+b", "a.b ",
}

// suffixes are what a binder might add to a name, for a partition or a queue of its own.
var suffixes = []string{"0", "1", "p0", "dlq", "dead", "parked", "return", "retry", "delay", "delayed", "groups"}

var nameCases = []probe.Case{
	{
		ID: "names/plain", Rule: "1.9",
		Cause: "Names are passed to a broker that takes fewer characters, or shorter names.",
		Fits:  verdict.Unbound,
		Run: func(p *probe.Probe) {
			limits := p.Rig.Spec.Limits
			d := p.DestinationNamed(stretch(p.Name+"-Orders.v2_EU-", "x", sample.AtMost(100, limits.DestinationBytes)))
			g := d.GroupNamed(stretch(p.Name+"-Billing.v2_EU-", "y", sample.AtMost(100, limits.GroupBytes)))
			out := d.Producer(probe.Requiring(g))
			m, ids := g.Join(), out.Send(2)
			got := m.Gets(ids...)
			// The names that the host derives for parking would pass a declared limit.
			if limits.DestinationBytes == 0 && limits.GroupBytes == 0 {
				m.WithReturns()
				m.Park(got...)
				g.Replay(sdk.Return, ids...)
				g.Gets(slices.Concat(ids, ids)...)
			}
		},
	},
	{
		ID: "names/destinations", Rule: "1.9",
		Cause: "Names are folded to one case, characters are replaced without being escaped, or a name is read as a pattern.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			var pairs []pair
			for i, spelling := range spellings {
				pairs = append(pairs, pair{destination: p.Name + "-" + spelling, group: fmt.Sprint(p.Name, "-g", i)})
			}
			keptApart(p, pairs)
		},
	},
	{
		ID: "names/groups", Rule: "1.9",
		Cause: "Names are folded to one case, or characters are replaced without being escaped.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			var pairs []pair
			for _, spelling := range spellings {
				pairs = append(pairs, pair{destination: p.Name, group: p.Name + "-" + spelling})
			}
			keptApart(p, pairs)
		},
	},
	{
		ID: "names/long", Rule: "1.9",
		Cause: "A long name is cut to the broker's limit, at its end or in the middle.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			var pairs []pair
			for _, length := range []int{70, 130, 200, 300} {
				start := fmt.Sprint(p.Name, "-", length)
				half := stretch(start, "n", (len(start)+length)/2)
				// The second differs from the first only at its end, and the third only in the middle.
				names := []string{stretch(half, "n", length-1) + "1", stretch(half, "n", length-1) + "2", stretch(half+"m", "n", length-1) + "1"}
				for _, long := range names[:p.Size(2, 3, 3)] {
					pairs = append(pairs, pair{destination: long, group: fmt.Sprint(p.Name, "-g", len(pairs))}, pair{destination: p.Name, group: long})
				}
			}
			keptApart(p, pairs)
		},
	},
	{
		ID: "names/joined", Rule: "1.9",
		Cause: "A subscription is named by joining its destination and group with a character that either may hold.",
		Fits:  verdict.Missing | verdict.Surplus | verdict.Unconfirmed,
		Run: func(p *probe.Probe) {
			var pairs []pair
			for i, joint := range []string{".", "-", "_", ":", "/", "|", "__", ""} {
				first, middle, last := fmt.Sprint(p.Name, "-d", i), fmt.Sprint(p.Name, "-m", i), fmt.Sprint(p.Name, "-g", i)
				if joint != "." || !p.Caps.JoinsNames {
					pairs = append(pairs, pair{destination: first + joint + middle, group: last}, pair{destination: first, group: middle + joint + last})
				}
			}
			keptApart(p, pairs)
		},
	},
	{
		ID: "names/derived-destinations", Rule: "1.9",
		Cause: "A partition, or a queue of the binder's own, has a name that a user's destination may have too.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			pairs := []pair{{destination: p.Name, group: p.Name + "-a", partitioned: !p.Caps.NoPartitions}}
			for _, suffix := range append(derived(p), "."+pairs[0].group, ":"+pairs[0].group) {
				pairs = append(pairs, pair{destination: p.Name + suffix, group: fmt.Sprint(p.Name, "-g", len(pairs))})
			}
			parksApart(p, pairs)
		},
	},
	{
		ID: "names/derived-groups", Rule: "1.9", Needs: []rig.Need{rig.Unwaived("JoinsNames")},
		Cause: "A group's partition, or its parked messages, have a name that another group may have too.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			pairs := []pair{{destination: p.Name, group: p.Name + "-a", partitioned: !p.Caps.NoPartitions}}
			for _, suffix := range append(derived(p), "A") {
				pairs = append(pairs, pair{destination: p.Name, group: pairs[0].group + suffix})
			}
			parksApart(p, pairs)
		},
	},
	{
		ID: "names/parked", Rule: "8.1",
		Cause: "Parked messages are kept under the group's name alone, or under a name that is folded or cut.",
		Fits:  verdict.Missing | verdict.Surplus,
		Run: func(p *probe.Probe) {
			one, two := p.Destination(), p.Destination()
			groups := []*probe.Group{one.Group("a.b"), one.Group("A.b"), one.Group("a-b"), two.Group("a.b")}
			ids := one.Producer(probe.Requiring(groups[:3]...)).Send(3)
			ids = append(ids, two.Producer(probe.Requiring(groups[3])).Send(1)...)
			for i, g := range groups {
				m := g.Join()
				m.Park(m.Gets(ids[i])...)
				m.Leave()
			}
			p.Together(len(groups), func(i int) { groups[i].Parked().HasOnly(ids[i]) })
		},
	},
	{
		ID: "names/delete", Rule: "1.7", Needs: rig.Implementing("Deleter"),
		Cause: "Delete goes by a prefix or by the group's name, or leaves partitions or parked messages.",
		Fits:  verdict.Missing,
		Run: func(p *probe.Probe) {
			d, others := p.DestinationNamed(p.Name+"-a_b"), map[*probe.Group][]string{}
			g := d.Group("a")
			out := d.Producer(probe.Requiring(g), probe.PartitionedIfAble(3))
			for _, name := range []string{"a_b0", "a_b.more", "a_b-0", "a_b.dlq", "a-b", "A_b", "a"} {
				other := p.DestinationNamed(p.Name + "-" + name).Group("a")
				if out, err := other.Destination.TryProducer(probe.Requiring(other)); usable(p, name, err) {
					others[other] = out.Send(2)
				}
			}
			ids, members := out.Send(6), readers(g, out)
			first := g.Gets(ids...)[0]
			first.Member.Park(first)
			p.Together(len(members), func(i int) { members[i].Leave() })
			out.Close()
			p.Optional("Delete", d.Remove)
			kept := slices.Collect(maps.Keys(others))
			p.Together(len(kept), func(i int) { kept[i].Join().Gets(others[kept[i]]...) })
			out, g = out.Again(), g.Afresh()
			readers(g, out)
			g.GetsOnly(out)
			g.Parked().HasOnly()
		},
	},
}

// readers binds who it takes to read all that a producer sends to a group.
func readers(g *probe.Group, out *probe.Producer) []*probe.Member {
	if !out.Spec.Partitioned {
		return g.JoinAll(1)
	}
	members := g.Instances(out)
	if out.Process.Spec.Capabilities.Rebalances {
		g.Steady(out, members...)
	}
	return members
}

// stretch repeats a filler behind a start, up to a length in bytes.
func stretch(start, filler string, length int) string {
	start += strings.Repeat(filler, max(0, length-len(start))/len(filler))
	return start + strings.Repeat("x", max(0, length-len(start)))
}

func derived(p *probe.Probe) (names []string) {
	for _, suffix := range suffixes[:p.Size(4, len(suffixes), len(suffixes))] {
		names = append(names, "."+suffix, "-"+suffix, ":"+suffix)
	}
	return append(names, "/0", "#0", "_0", "/dlq", "_dlq", ".DLQ", "/parked", "/return")
}

// pair names a subscription.
type pair struct {
	destination, group string
	partitioned        bool
}

// subscription is a pair that the binder has accepted.
type subscription struct {
	*probe.Group
	out *probe.Producer
}

// keptApart checks that each pair that the binder accepts gets all that is sent to its destination, and no more.
func keptApart(p *probe.Probe, pairs []pair) { exchange(p, subscribe(p, pairs)) }

// parksApart is keptApart, and then has the first pair park a message and get it back.
func parksApart(p *probe.Probe, pairs []pair) {
	all := subscribe(p, pairs)
	due := exchange(p, all)
	first := all[0]
	parked := first.Gets(due[first.out]...)[0]
	parked.Member.WithReturns()
	parked.Member.Park(parked)
	first.Replay(sdk.Return, parked.ID)
	first.Gets(parked.ID, parked.ID)
	behind(p, all[1:], due)
}

func subscribe(p *probe.Probe, pairs []pair) (accepted []subscription) {
	destinations, outs := map[string]*probe.Destination{}, map[string]*probe.Producer{}
	var candidates []subscription
	for _, each := range pairs {
		if destinations[each.destination] == nil {
			destinations[each.destination] = p.DestinationNamed(each.destination)
			out, err := destinations[each.destination].TryProducer(func(o *probe.Producer) {
				if each.partitioned {
					probe.Partitioned(2)(o)
				}
			})
			if usable(p, each.destination, err) {
				outs[each.destination] = out
			}
		}
		if out := outs[each.destination]; out != nil {
			candidates = append(candidates, subscription{destinations[each.destination].GroupNamed(each.group), out})
		}
	}
	joined := make([]bool, len(candidates))
	p.Together(len(candidates), func(i int) {
		s := candidates[i]
		if i == 0 && pairs[0].partitioned {
			readers(s.Group, s.out)
			joined[i] = true
			return
		}
		_, err := s.TryJoin()
		joined[i] = usable(p, s.Name, err)
	})
	for i, s := range candidates {
		if joined[i] {
			accepted = append(accepted, s)
		}
	}
	return accepted
}

// usable judges what a Bind call said of a name that it may refuse.
func usable(p *probe.Probe, name string, err error) bool {
	if err != nil && !errors.Is(err, sdk.ErrInvalid) {
		p.Stop(&verdict.Verdict{Rule: "1.10", Symptom: verdict.Unbound, Seen: fmt.Sprintf("binding %q failed, and not with ErrInvalid: %v", name, err)})
	}
	return err == nil
}

// exchange sends to each destination, and returns what it has sent.
func exchange(p *probe.Probe, all []subscription) map[*probe.Producer][]string {
	due := map[*probe.Producer][]string{}
	for _, s := range all {
		s.Label = fmt.Sprintf("the group %.90q of %.90q", s.Name, s.Destination.Name)
		if due[s.out] == nil {
			due[s.out] = s.out.Send(4)
		}
	}
	behind(p, all, due)
	return due
}

// behind is GetsOnly for many subscriptions, with one round of sentinels.
func behind(p *probe.Probe, all []subscription, due map[*probe.Producer][]string) {
	sentinels := map[*probe.Producer][]string{}
	for _, s := range all {
		if sentinels[s.out] == nil {
			sentinels[s.out] = s.out.Sentinels()
		}
	}
	p.Together(len(all), func(i int) {
		all[i].Gets(slices.Concat(due[all[i].out], sentinels[all[i].out])...)
		all[i].HasOnly(due[all[i].out]...)
	})
}
