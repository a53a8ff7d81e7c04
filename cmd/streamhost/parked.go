package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// parkedFilter selects the messages that meet all of its conditions.
type parkedFilter struct {
	reason, payload string
	headers         []string
	count           int
}

func (f *parkedFilter) matches(m *core.ParkedMessage) bool {
	for _, header := range f.headers {
		name, want, hasValue := strings.Cut(header, "=")
		value, ok := m.Headers.Get(name)
		if text, isBytes := value.([]byte); isBytes {
			value = string(text)
		}
		if plain, _ := plainHeader(value); !ok || hasValue && fmt.Sprint(plain) != want {
			return false
		}
	}
	return strings.Contains(m.Reason, f.reason) && bytes.Contains(m.Payload, []byte(f.payload))
}

// catchUp bounds the burst by which a replay at a set rate makes up for a pause.
const catchUp = 100 * time.Millisecond

// parked is a selection of one group's parked messages.
type parked struct {
	*target
	host   *core.Host
	filter parkedFilter
	// gap is the least time between two messages that are changed.
	gap time.Duration
	// undecoded is set once a schema registry has failed.
	undecoded bool
}

func (a *app) openParked(ctx context.Context, name, group string, filter parkedFilter) (*parked, error) {
	// The input that reads a destination knows where its dead letters go.
	t, err := a.findTarget(ctx, name, readBy(group))
	if err != nil {
		return nil, err
	}
	group = cmp.Or(group, t.Group)
	if group == "" && !t.Declared {
		return nil, usagef("%q is not a binding, so say whose parked messages are meant: --group NAME, or --group %s for consumers without one",
			name, sdk.AnonymousGroup)
	}
	if group == sdk.AnonymousGroup && t.Group != group {
		group = ""
	}
	t.asInput(group)
	t.warnIfPrivate()
	host, err := t.newHost()
	return &parked{target: t, host: host, filter: filter}, err
}

func (p *parked) describe(count int) string {
	return fmt.Sprintf("%s that the group %q parked from %q", counted(count, "message"), cmp.Or(p.Group, sdk.AnonymousGroup), p.Destination)
}

// visit gives each selected message the verdict, and counts them. show may be nil.
func (p *parked) visit(ctx context.Context, verdict core.Verdict, show func(*core.ParkedMessage) error) (selected int, err error) {
	var seen, chosen atomic.Int64
	next := time.Now()
	if show == nil || !isTerminal(os.Stdout) {
		defer p.app.console.progress(func() string { return fmt.Sprintf("%d read, %d selected", seen.Load(), chosen.Load()) })()
	}
	err = p.host.VisitParked(ctx, p.Name, func(m core.ParkedMessage) (core.Verdict, error) {
		seen.Add(1)
		if show != nil || p.filter.payload != "" {
			if err := p.showFields(ctx, &m); err != nil {
				return core.Keep, err
			}
		}
		switch {
		case ctx.Err() != nil:
			return core.Keep, ctx.Err()
		case p.filter.count > 0 && selected == p.filter.count:
			return core.Keep, fs.SkipAll
		case !p.filter.matches(&m):
			return core.Keep, nil
		}
		if verdict != core.Keep && p.gap > 0 {
			if !wake.Sleep(ctx, time.Until(next)) {
				return core.Keep, ctx.Err()
			}
			next = next.Add(p.gap)
			if late := time.Since(next); late > catchUp {
				next = next.Add(late - catchUp)
			}
		}
		selected = int(chosen.Add(1))
		if show == nil {
			return verdict, nil
		}
		return verdict, show(&m)
	})
	return selected, err
}
