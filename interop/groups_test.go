package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// groups has a Java and a Go member in each of its groups. Of every variant there is one group that
// Go has declared and one that Java has.
type groups struct {
	*system
	variants, functions []string
	// declared has, by side and then variant, the topology before the other side came.
	declared map[string]map[string][]string
	java     *process
	// members has each function's Go members, of which all but the last are dead.
	members map[string][]*process
	sender  *core.Host
	// sent counts the messages to each group. A message's payload is its number.
	sent int
}

func (s *system) startGroups(t *testing.T, variants []string) *groups {
	g := &groups{
		system: s, variants: variants, functions: append(functions(variants, "Go"), functions(variants, "Java")...),
		declared: map[string]map[string][]string{}, members: map[string][]*process{},
	}
	g.join(t, functions(variants, "Go"))
	g.noteTopology(t, "Go")
	g.java = s.startJava(t, append(slices.Clone(g.functions), "echo"), "-Dtracing=true")
	g.noteTopology(t, "Java")
	g.join(t, functions(variants, "Java"))
	g.sender = s.startHost(t, func(*core.Host) {})
	return g
}

func (g *groups) join(t *testing.T, functions []string) {
	member := g.startGo(t, functions)
	for _, name := range functions {
		g.members[name] = append(g.members[name], member)
	}
}

func (g *groups) javaMember(string) *process    { return g.java }
func (g *groups) goMember(name string) *process { return g.members[name][len(g.members[name])-1] }

func (g *groups) noteTopology(t *testing.T, side string) {
	g.declared[side] = map[string][]string{}
	for _, variant := range g.variants {
		lines := g.topology(t, g.run+"-"+variant+side)
		for i, line := range lines {
			lines[i] = strings.ReplaceAll(line, variant+side, variant)
		}
		slices.Sort(lines)
		g.declared[side][variant] = lines
	}
}

// testTopology compares the declarations, since Spring would keep quiet about a conflict.
func (g *groups) testTopology(t *testing.T) {
	for _, variant := range g.variants {
		theirs, ours := g.declared["Java"][variant], g.declared["Go"][variant]
		if len(theirs) == 0 {
			t.Errorf("%s: Java has declared nothing", variant)
		}
		if diff := cmp.Diff(theirs, ours); diff != "" {
			t.Errorf("%s (-Java +Go):\n%s", variant, diff)
		}
	}
}

func (g *groups) testTakeover(t *testing.T) {
	// A Go member that finds another on its partitions stands by.
	active := slices.DeleteFunc(slices.Clone(g.functions), func(name string) bool { return name == "printPartitionedJava" })
	g.feedUntil(t, "ack", g.javaMember, g.functions)
	g.feedUntil(t, "ack", g.goMember, active)
	g.awaitAllHandled(t)
	g.expectStandby(t, active)

	g.killWhileBusy(t, g.goMember, active)
	g.awaitAllHandled(t)

	g.join(t, g.functions)
	active = slices.DeleteFunc(active, func(name string) bool { return name == "printPartitionedGo" })
	g.feedUntil(t, "ack", g.goMember, active)
	g.expectStandby(t, active)
	g.killWhileBusy(t, g.javaMember, g.functions)
	g.awaitAllHandled(t)
}

// expectStandby checks that Go has had no message in the groups where it is not active.
func (g *groups) expectStandby(t *testing.T, active []string) {
	t.Helper()
	for _, name := range g.functions {
		if !slices.Contains(active, name) && len(g.goMember(name).seen(name, "ack")) > 0 {
			t.Errorf("Go has competed with Java for a partition in %s", name)
		}
	}
}

// killWhileBusy kills one side when it is in the middle of a message of each of the given groups.
func (g *groups) killWhileBusy(t *testing.T, victim func(string) *process, functions []string) {
	for _, name := range functions {
		victim(name).behave(t, name, "hang")
	}
	g.feedUntil(t, "hang", victim, functions)
	for _, name := range g.functions {
		victim(name).kill()
	}
	g.feed(t)
}

// feedUntil sends until one side's member of each of the given groups has treated a message in the given way.
func (g *groups) feedUntil(t *testing.T, behavior string, member func(string) *process, functions []string) {
	t.Helper()
	testkit.Await(t, func() error {
		g.feed(t)
		for _, name := range functions {
			if len(member(name).seen(name, behavior)) == 0 {
				return fmt.Errorf("%s has got nothing to %s in %s", member(name).name, behavior, name)
			}
		}
		return nil
	})
}

func (g *groups) feed(t *testing.T) {
	t.Helper()
	var samples []sample
	for range 6 {
		samples = append(samples, sample{payload: fmt.Sprint(g.sent), contentType: "text/plain"})
		g.sent++
	}
	for _, name := range g.functions {
		sendFromGo(t, g.sender, name, samples...)
	}
}

func (g *groups) awaitAllHandled(t *testing.T) {
	t.Helper()
	for _, name := range g.functions {
		testkit.Await(t, func() error {
			handled := map[string]bool{}
			for _, member := range append([]*process{g.java}, g.members[name]...) {
				for _, m := range member.seen(name, "ack") {
					handled[m.Payload.content()] = true
				}
			}
			for i := range g.sent {
				if !handled[fmt.Sprint(i)] {
					return fmt.Errorf("%s: nobody has handled message %d; %d of %d are handled", name, i, len(handled), g.sent)
				}
			}
			return nil
		})
	}
}
