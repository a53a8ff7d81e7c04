package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/offsets"
	"github.com/streamhost/streamhost/sdk/wake"
)

var (
	errScattered = errors.New("too many parked messages have been removed from among ones that stay; " +
		"remove or replay the oldest of this partition first")
	errBusy = errors.New("another command is removing or replaying these parked messages, or has just done so; try again")
)

// parkedReader is a consumer of parked messages. One commit holds all of a
// partition's removals, so it makes them as the only member of their group.
type parkedReader struct {
	*consumer
	listed  map[place]commit // the removals as they were before anything was read
	lock    membership       // without an id until the first removal
	readers map[string]error // by source: why it cannot be returned to
}

func (b *binder) bindParked(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	unbound, err := b.newConsumer(spec)
	if err != nil {
		return nil, err
	}
	p := &parkedReader{readers: map[string]error{}}
	if p.listed, err = unbound.cluster.committed(ctx, unbound.group, nil); err != nil {
		return nil, err
	}
	if p.consumer, err = b.bindConsumer(ctx, spec); err != nil {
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
	if p.lock.id == "" && slices.ContainsFunc(settlements, removes) {
		if err := p.acquire(ctx); err != nil {
			p.fail(err)
		}
	}
	if err := context.Cause(p.ctx); err != nil {
		return failures, err
	}
	settlements, scattered := p.withinNote(settlements)
	unsettled, err := p.consumer.Settle(ctx, settlements)
	return slices.Concat(failures, scattered, unsettled), err
}

func removes(s sdk.Settlement) bool {
	return s.Action == sdk.Ack || s.Action == sdk.Replay || s.Action == sdk.Return
}

// acquire joins the group of the removals under a protocol name that no other
// client has, so that the broker turns all others away without a rebalance.
func (p *parkedReader) acquire(ctx context.Context) error {
	join := &sarama.JoinGroupRequest{
		Version: 3, GroupId: p.group, ProtocolType: "consumer", // later versions need a second request, for a member id
		SessionTimeout: millis(p.props.SessionTimeout), RebalanceTimeout: millis(p.props.SessionTimeout),
	}
	subscription := &sarama.ConsumerGroupMemberMetadata{Topics: topicsOf(slices.Collect(maps.Keys(p.ends)))}
	if err := join.AddGroupProtocolMetadata(rand.Text(), subscription); err != nil {
		return err
	}
	joined, err := askCoordinator(ctx, p.cluster, p.group, p.props.SessionTimeout, (*sarama.Broker).JoinGroup, join,
		func(response *sarama.JoinGroupResponse) sarama.KError { return response.Err })
	if isAny(err, sarama.ErrInconsistentGroupProtocol) {
		return errBusy
	} else if err != nil {
		return err
	}
	p.lock = membership{group: p.group, id: joined.MemberId, generation: joined.GenerationId}
	_, err = askCoordinator(ctx, p.cluster, p.group, 0, (*sarama.Broker).SyncGroup,
		&sarama.SyncGroupRequest{Version: 2, GroupId: p.group, MemberId: p.lock.id, GenerationId: p.lock.generation},
		func(response *sarama.SyncGroupResponse) sarama.KError { return response.Err })
	if err != nil {
		return err
	}
	now, err := p.cluster.committed(ctx, p.group, nil)
	if err != nil {
		return err
	}
	if !maps.Equal(now, p.listed) {
		return errBusy
	}
	p.mu.Lock()
	p.as = p.lock
	p.mu.Unlock()
	p.running.Go(p.holdLock)
	return nil
}

func (p *parkedReader) holdLock() {
	request := &sarama.HeartbeatRequest{Version: 2, GroupId: p.group, MemberId: p.lock.id, GenerationId: p.lock.generation}
	for wake.Sleep(p.ctx, p.props.Heartbeat) {
		_, err := askCoordinator(p.ctx, p.cluster, p.group, 0, (*sarama.Broker).Heartbeat, request,
			func(response *sarama.HeartbeatResponse) sarama.KError { return response.Err })
		if err != nil {
			p.fail(fmt.Errorf("lost the right to remove parked messages: %w", err))
		}
	}
}

func (p *parkedReader) Close(ctx context.Context) error {
	err := p.consumer.Close(ctx)
	if p.lock.id != "" {
		// If this fails, the session times out.
		_, _ = askCoordinator(ctx, p.cluster, p.group, 0, (*sarama.Broker).LeaveGroup,
			&sarama.LeaveGroupRequest{Version: 2, GroupId: p.group, MemberId: p.lock.id},
			func(response *sarama.LeaveGroupResponse) sarama.KError { return response.Err })
	}
	return err
}

// withinNote fails the settlements whose removal would not fit in a commit.
func (p *parkedReader) withinNote(settlements []sdk.Settlement) (kept []sdk.Settlement, failures []sdk.Failure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	trials := map[*claim]*offsets.Tracker{}
	for _, settlement := range settlements {
		if record, ok := p.ledger.Get(settlement.Token); ok && removes(settlement) {
			trial := cmp.Or(trials[record.claim], record.claim.tracker).Clone()
			trial.Finish(record.offset())
			if _, fits := trial.Note(maxNoteBytes); !fits && trial.Position() <= record.offset() {
				failures = append(failures, sdk.Failure{Token: settlement.Token, Err: errScattered})
				continue
			}
			trials[record.claim] = trial
		}
		kept = append(kept, settlement)
	}
	return kept, failures
}

// prepareReturn makes the topic that a settlement needs, if the group is known to read it.
func (p *parkedReader) prepareReturn(ctx context.Context, s sdk.Settlement) error {
	record, ok := p.ledger.Get(s.Token)
	if !ok || s.Action != sdk.Return {
		return nil
	}
	source := p.readDeadLetter(record).topic
	err, known := p.readers[source]
	if !known {
		err = p.checkReader(ctx, source)
		if err == nil {
			err = p.provisionReturns(ctx, source)
		}
		p.readers[source] = err
	}
	return err
}

// readerPrefix starts the word by which a member says, in each commit, that it reads the return path.
const readerPrefix = " returns:"

func readerWord(memberID string) string { return readerPrefix + digest(memberID)[:8] }

// readerMark returns that word, or nothing if this member could not read the topic's return path.
func (c *consumer) readerMark(topic string, as membership) string {
	if c.spec.Group == "" || c.spec.Parked || c.spec.Returned ||
		!c.binder.returns.deniedAt(c.cluster, returnTopic(topic, c.spec.Group)).IsZero() {
		return ""
	}
	return readerWord(as.id)
}

// checkReader requires a mark in a topic's commits from one of the group's members,
// or in all of them if it has none now. Other clients' commits erase the marks.
func (p *parkedReader) checkReader(ctx context.Context, source string) error {
	const patience = 5 * time.Second // for a member that is joining to commit
	for deadline := time.Now().Add(patience); ; {
		members, err := p.cluster.memberIDs(ctx, p.spec.Group)
		if err != nil {
			return err
		}
		commits, err := p.cluster.committed(ctx, p.spec.Group, nil)
		if err != nil {
			return err
		}
		maps.DeleteFunc(commits, func(at place, _ commit) bool { return at.topic != source })
		marked := 0
		for _, commit := range commits {
			if slices.ContainsFunc(members, func(id string) bool { return strings.Contains(commit.note, readerWord(id)) }) {
				return nil
			}
			if strings.Contains(commit.note, readerPrefix) {
				marked++
			}
		}
		if marked > 0 && marked == len(commits) && len(members) == 0 {
			return nil
		}
		if marked == 0 || len(members) == 0 || time.Now().After(deadline) || !wake.Sleep(ctx, p.props.Heartbeat) {
			return fmt.Errorf("%w: topic %q was last read for group %q by other software, by an earlier streamhost, "+
				"or with an account that may not describe %q", sdk.ErrNoReader, source, p.spec.Group, returnTopic(source, p.spec.Group))
		}
	}
}

func (c *cluster) memberIDs(ctx context.Context, group string) ([]string, error) {
	described, err := c.describeGroup(ctx, group)
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(described.Members)), nil
}
