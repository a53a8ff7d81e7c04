// Package transact commits records and a group's offsets in one Kafka transaction.
//
// The group's generation fences a member that has lost its partitions (KIP-447),
// so each member has a transactional id of its own. A request that got no answer
// may still arrive, and join a later transaction of the same epoch. So the epoch
// is raised after any such request, and for every abort.
package transact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/sdk"
)

// Config says how a consumer's transactions are written.
type Config struct {
	Cluster *client.Cluster
	Props   client.Properties
	Logger  *slog.Logger
	// Prefix starts each transactional id.
	Prefix string
}

// Producer runs one transaction at a time. Its methods never overlap.
type Producer struct {
	Config
	as          produce.Transactional
	writer      *produce.Writer
	coordinator string
	// open is set while the coordinator may hold a transaction, and unanswered once a request of this epoch has had no answer.
	open, unanswered bool
	broken           error
}

// Open aborts what an earlier producer of the same member has left open, and fences it.
func Open(ctx context.Context, config Config, member string) (*Producer, error) {
	p := &Producer{Config: config, as: produce.Transactional{ID: config.Prefix + member}}
	return p, p.renew(ctx)
}

// renew aborts any open transaction, and starts a new epoch with a new writer.
func (p *Producer) renew(ctx context.Context) (err error) {
	p.closeWriter()
	if err := p.initProducer(ctx); err != nil {
		return err
	}
	p.open, p.unanswered = false, false
	p.writer, err = produce.NewWriter(ctx, p.Cluster, p.Props, produce.WriterOptions{Logger: p.Logger, Transaction: new(p.as)})
	return err
}

func (p *Producer) closeWriter() {
	if p.writer != nil {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.writer.Close(now) // what it still has belongs to an aborted transaction
		p.writer = nil
	}
}

// Close aborts a transaction that is open, so that readers do not wait for its timeout.
func (p *Producer) Close(ctx context.Context) {
	p.closeWriter()
	p.broken = client.ErrClosed
	if p.open {
		_ = p.initProducer(ctx) // or else the coordinator aborts it in time
	}
}

// Part is some of a transaction's messages.
type Part struct {
	Messages []sdk.Message
	// Route returns a record for each message of the batch that it does not resolve as failed.
	Route func(context.Context, *produce.Writer, *sdk.Batch) ([]produce.Record, error)
}

// Store commits offsets alone.
func (p *Producer) Store(ctx context.Context, by group.Membership, commits map[client.TopicPartition]group.Commit) error {
	return p.Commit(ctx, nil, by, commits)
}

// Commit stores the parts and the offsets together. After an [*sdk.AbortError],
// whose outputs are the parts, or the group's refusal of the offsets, nothing has
// taken effect. After any other error the outcome is unknown, and no later
// commit is made, since it could move the offsets back.
func (p *Producer) Commit(ctx context.Context, parts []Part, by group.Membership, commits map[client.TopicPartition]group.Commit) (err error) {
	if p.broken == nil && (p.open || p.unanswered) {
		p.broken = p.renew(ctx)
	}
	if p.broken != nil {
		return p.broken
	}
	err = p.write(ctx, parts, by, commits)
	if errors.Is(err, produce.ErrNeedsEpoch) { // as when a new leader first is not ready, and then refuses a batch
		if p.broken = p.renew(ctx); p.broken != nil {
			return p.broken
		}
		err = p.write(ctx, parts, by, commits)
	}
	_, refused := errors.AsType[*sdk.AbortError](err)
	switch {
	case err == nil:
		p.broken = p.explain(p.endTransaction(ctx))
		return p.broken
	case !refused && !group.MustRejoin(err) && !group.NoteTooLarge(err):
		p.broken = p.explain(err)
	case p.open:
		p.broken = p.renew(ctx)
	}
	return cmp.Or(p.broken, err)
}

// write does all but end the transaction.
func (p *Producer) write(ctx context.Context, parts []Part, by group.Membership, commits map[client.TopicPartition]group.Commit) error {
	ctx, cancel := context.WithTimeout(ctx, p.Props.TransactionTimeout)
	defer cancel()
	sent := newOutcomes(parts)
	var records []produce.Record
	whole := true
	for i, part := range parts {
		routed, err := part.Route(ctx, p.writer, sent.batches[i])
		if err != nil {
			return err
		}
		whole = whole && len(routed) == len(part.Messages)
		if len(records) == 0 {
			records = routed
		} else {
			records = append(records, routed...)
		}
	}
	if !whole {
		return sent.refusals()
	}
	if len(records) > 0 {
		denied, err := p.addPartitions(ctx, p.writer.Pin(records))
		if len(denied) > 0 {
			produce.RefuseDenied(records, denied)
			return sent.refusals()
		} else if err != nil {
			return err
		}
		if err := p.writer.Write(ctx, records); err != nil {
			return err
		}
	}
	if err := p.addOffsets(ctx, by, commits); err != nil { // while the records are on their way
		return err
	}
	return sent.await(ctx)
}

// explain says what to do about a transaction that has taken too long.
func (p *Producer) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || isFenced(err) {
		return fmt.Errorf("the transaction has outlasted transaction.timeout.ms (%s), or this member has been replaced: %w",
			p.Props.TransactionTimeout.Round(time.Millisecond), err)
	}
	return err
}

// outcomes gathers those of a transaction's parts.
type outcomes struct {
	batches  []*sdk.Batch
	byPart   [][]error
	resolved sync.WaitGroup
}

func newOutcomes(parts []Part) *outcomes {
	o := &outcomes{byPart: make([][]error, len(parts))}
	for i, part := range parts {
		o.resolved.Add(min(1, len(part.Messages))) // an empty batch is never done
		o.batches = append(o.batches, sdk.NewBatch(part.Messages, func(outcomes []error) {
			o.byPart[i] = outcomes
			o.resolved.Done()
		}))
	}
	return o
}

func (o *outcomes) resolveRest(outcome error) {
	for _, batch := range o.batches {
		batch.ResolveRest(outcome)
	}
}

// refusals blames the messages that have failed so far.
func (o *outcomes) refusals() *sdk.AbortError {
	o.resolveRest(nil)
	aborted := new(sdk.AbortError)
	for part, outcomes := range o.byPart {
		for i, err := range outcomes {
			if err != nil {
				aborted.Messages = append(aborted.Messages, sdk.MessageFailure{Output: part, Index: i, Err: err})
			}
		}
	}
	return aborted
}

// await returns nil once every record is stored.
func (o *outcomes) await(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { o.resolveRest(context.Cause(ctx)) })()
	o.resolved.Wait()
	aborted := o.refusals()
	if len(aborted.Messages) == 0 {
		return nil
	}
	if at := slices.IndexFunc(aborted.Messages, func(f sdk.MessageFailure) bool { return !errors.Is(f.Err, sdk.ErrRefused) }); at >= 0 {
		return aborted.Messages[at].Err
	}
	return aborted
}
