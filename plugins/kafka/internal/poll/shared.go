package poll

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

// Shared lets the quiet inputs of a binder that has many wait for records together, in
// few requests and so on few connections. The zero value is ready.
type Shared struct {
	mu     sync.Mutex
	groups map[Source]*pollGroup
}

// pollGroup is the fetchers whose requests differ only in their partitions.
type pollGroup struct {
	client.Merger[Asks, Blocks]
	fetchers int
}

// Enter counts a fetcher until leave is called.
func (p *Shared) Enter(from Source) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[from]
	if g == nil {
		if p.groups == nil {
			p.groups = map[Source]*pollGroup{}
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

// Fetch is [Source.Fetch] for a fetcher that expects nothing. The answer may hold the blocks of others too.
func (p *Shared) Fetch(ctx context.Context, from Source, all Asks, bytes int) (Blocks, error) {
	p.mu.Lock()
	g := p.groups[from]
	crowded := g != nil && g.fetchers > ownPolls
	p.mu.Unlock()
	if crowded && from.Wait > 0 {
		return g.Do(ctx, all)
	}
	return from.Fetch(ctx, all, bytes)
}

// fitsPoll keeps apart two groups that read one partition, which a request can name only once.
func fitsPoll(members []Asks, other Asks) bool {
	return len(members) < pollMembers && !slices.ContainsFunc(members, func(member Asks) bool {
		for at := range other {
			if _, both := member[at]; both {
				return true
			}
		}
		return false
	})
}

// poll ends on a beat of the clock, so that the members of polls that began apart come together.
func (s Source) poll(ctx context.Context, members []Asks) (Blocks, error) {
	all := Asks{}
	for _, member := range members {
		maps.Copy(all, member)
	}
	s.Wait -= time.Duration(time.Now().UnixNano()) % s.Wait
	blocks, err := s.Fetch(ctx, all, pollBytes)
	for at, b := range blocks {
		b.Batches = slices.Clone(b.Batches) // so that no input keeps another's records in memory
		blocks[at] = b
	}
	return blocks, err
}
