package parking

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

var errBusy = errors.New("another command is removing or replaying these parked messages, or has just done so; try again")

// parkedReader is a consumer of parked messages. One commit holds all of a
// partition's removals, so it makes them as the only member of their group.
type parkedReader struct {
	*copier
	listed  map[client.TopicPartition]group.Commit // the removals as they were before anything was read
	lock    *group.Lock                            // nil until the first removal
	readers map[string]error                       // by source: why it cannot be returned to
}

// BindParked binds a listing of the input's parked messages.
func (in *Input) BindParked(ctx context.Context) (_ sdk.Consumer, err error) {
	in.Group, in.Start, in.AckMode, in.ResetOffsets = parkedGroup(in.Spec.Destination, in.parksAs()), "earliest", "RECORD", false
	p := &parkedReader{readers: map[string]error{}}
	if p.listed, err = group.Committed(ctx, in.Cluster, in.Group, nil); err != nil {
		return nil, err
	}
	if p.copier, err = in.read(ctx, in.findDeadLetterTopics); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *parkedReader) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	var failures []sdk.Failure
	settlements = slices.DeleteFunc(slices.Clone(settlements), func(s sdk.Settlement) bool {
		err := p.prepareReturn(ctx, s)
		if err != nil {
			failures = append(failures, sdk.Failure{Token: s.Token, Err: err})
		}
		return err != nil
	})
	if p.lock == nil && slices.ContainsFunc(settlements, removes) {
		if err := p.acquire(ctx); err != nil {
			p.Fail(err)
		}
	}
	if err := p.Broken(); err != nil {
		return failures, err
	}
	settlements, scattered := p.WithinNote(settlements, removes)
	unsettled, err := p.copier.Settle(ctx, settlements)
	return slices.Concat(failures, scattered, unsettled), err
}

func removes(s sdk.Settlement) bool {
	return s.Action == sdk.Ack || s.Action == sdk.Replay || s.Action == sdk.Return
}

// acquire takes the right to remove, unless someone has used it since the listing began.
func (p *parkedReader) acquire(ctx context.Context) (err error) {
	lost := func(err error) { p.Fail(fmt.Errorf("lost the right to remove parked messages: %w", err)) }
	p.lock, err = group.Acquire(ctx, p.Cluster, p.Props, p.Group, client.TopicsOf(slices.Collect(maps.Keys(p.listed))), lost)
	if errors.Is(err, group.ErrLocked) {
		return errBusy
	} else if err != nil {
		return err
	}
	now, err := group.Committed(ctx, p.Cluster, p.Group, nil)
	if err != nil {
		return err
	}
	if !maps.Equal(now, p.listed) {
		return errBusy
	}
	p.Assign(p.lock.Membership, nil)
	return nil
}

func (p *parkedReader) Close(ctx context.Context) error {
	err := p.copier.Close(ctx)
	if p.lock != nil {
		p.lock.Release(ctx)
	}
	return err
}

// prepareReturn makes the topic that a settlement needs, if the group is known to read it.
func (p *parkedReader) prepareReturn(ctx context.Context, s sdk.Settlement) error {
	rec, ok := p.Delivered(s.Token)
	if !ok || s.Action != sdk.Return {
		return nil
	}
	source := p.in.readDeadLetter(rec).Topic
	err, known := p.readers[source]
	if !known {
		err = p.checkReader(ctx, source)
		if err == nil {
			err = p.in.provisionReturns(ctx, source)
		}
		p.readers[source] = err
	}
	return err
}

// readerPrefix starts the word by which a member says, in each commit, that it reads the return path.
const readerPrefix = " returns:"

func readerWord(memberID string) string { return readerPrefix + client.Digest(memberID)[:8] }

// readerMark returns that word, or nothing if this member could not read the topic's return path.
func (in *Input) readerMark(topic, memberID string) string {
	if in.Spec.Group == "" || in.Spec.Parked || in.Spec.Returned ||
		!in.Finder.deniedAt(in.Cluster, returnTopic(topic, in.Spec.Group)).IsZero() {
		return ""
	}
	return readerWord(memberID)
}

// checkReader requires a mark in a topic's commits from one of the group's members,
// or in all of them if it has none now. Other clients' commits erase the marks.
func (p *parkedReader) checkReader(ctx context.Context, source string) error {
	const patience = 5 * time.Second // for a member that is joining to commit
	for deadline := time.Now().Add(patience); ; {
		described, err := group.Describe(ctx, p.Cluster, p.Spec.Group)
		if err != nil {
			return err
		}
		commits, err := group.Committed(ctx, p.Cluster, p.Spec.Group, nil)
		if err != nil {
			return err
		}
		maps.DeleteFunc(commits, func(at client.TopicPartition, _ group.Commit) bool { return at.Topic != source })
		members, marked := slices.Collect(maps.Keys(described.Members)), 0
		for _, commit := range commits {
			if slices.ContainsFunc(members, func(id string) bool { return strings.Contains(commit.Note, readerWord(id)) }) {
				return nil
			}
			if strings.Contains(commit.Note, readerPrefix) {
				marked++
			}
		}
		if marked > 0 && marked == len(commits) && len(members) == 0 {
			return nil
		}
		if marked == 0 || len(members) == 0 || time.Now().After(deadline) || !wake.Sleep(ctx, p.Props.Heartbeat) {
			return fmt.Errorf("%w: topic %q was last read for group %q by other software, by an earlier streamhost, "+
				"or with an account that may not describe %q", sdk.ErrNoReader, source, p.Spec.Group, returnTopic(source, p.Spec.Group))
		}
	}
}
