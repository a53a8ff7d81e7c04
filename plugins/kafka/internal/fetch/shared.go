package fetch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

const (
	// ownPolls is how many of a broker's fetchers may each have a connection to wait on.
	ownPolls = 16
	// A record for one member of a shared poll makes all of them ask again, which bounds their number.
	pollMembers = 32
	// pollBytes is what a shared poll asks for. A member that finds more goes on by itself.
	pollBytes = 1 << 20
	// pollGather is how long a shared poll waits for more members.
	pollGather = 2 * time.Millisecond
)

// Polls lets the quiet inputs of a binder that has many wait for records together, in
// few requests and so on few connections. The zero value is ready.
type Polls struct {
	mu     sync.Mutex
	groups map[source]*pollGroup
}

// pollGroup is the fetchers whose requests differ only in their partitions.
type pollGroup struct {
	client.Merger[asks, map[client.TopicPartition]block]
	fetchers int
}

// enter counts a fetcher until leave is called.
func (p *Polls) enter(from source) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[from]
	if g == nil {
		if p.groups == nil {
			p.groups = map[source]*pollGroup{}
		}
		g = new(pollGroup)
		g.Send, g.Fits, g.Patience = from.poll, fitsPoll, pollGather
		p.groups[from] = g
	}
	g.fetchers++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		g.fetchers--
		if g.fetchers == 0 {
			delete(p.groups, from)
		}
	}
}

// crowded returns a source's group, if that is too large for each to poll alone.
func (p *Polls) crowded(from source) *pollGroup {
	p.mu.Lock()
	defer p.mu.Unlock()
	if g := p.groups[from]; g != nil && g.fetchers > ownPolls {
		return g
	}
	return nil
}

// fitsPoll keeps apart two groups that read one partition, which a request can name only once.
func fitsPoll(members []asks, other asks) bool {
	return len(members) < pollMembers && !slices.ContainsFunc(members, func(member asks) bool {
		for at := range other {
			if _, both := member[at]; both {
				return true
			}
		}
		return false
	})
}

// poll ends on a beat of the clock, so that the members of polls that began apart come together.
func (s source) poll(ctx context.Context, members []asks) (map[client.TopicPartition]block, error) {
	all := asks{}
	for _, member := range members {
		maps.Copy(all, member)
	}
	s.wait -= time.Duration(time.Now().UnixNano()) % s.wait
	blocks, err := s.fetch(ctx, all, pollBytes)
	for at, b := range blocks {
		b.batches = slices.Clone(b.batches) // so that no input keeps another's records in memory
		blocks[at] = b
	}
	return blocks, err
}
