package parking

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/plugins/kafka/internal/transact"
	"github.com/streamhost/streamhost/sdk"
)

// maxRouters bounds what dynamic destinations leave behind.
const maxRouters = 256

// Transactions says how an input's results are written.
type Transactions struct {
	transact.Config
	// Output prepares a destination as for a producer.
	Output func(context.Context, sdk.ProducerSpec) (produce.Config, error)
}

// transactor is what a transactional input adds to its consumer.
type transactor struct {
	*transact.Producer
	routers map[string]*produce.Router
}

// openTransactor uses an id that no other member has, and that this one has again when it is bound again.
func (in *Input) openTransactor(ctx context.Context) (*transactor, error) {
	member := cmp.Or(in.Spec.MemberID, rand.Text())
	if in.Group != "" {
		member = cmp.Or(in.Props.InstanceID, member) // which also outlives a restart
	}
	p, err := transact.Open(ctx, in.Transactions.Config, client.Digest(member, in.Group, in.Spec.Destination))
	if err != nil {
		return nil, err
	}
	return &transactor{Producer: p, routers: map[string]*produce.Router{}}, nil
}

var errNotTransactional = fmt.Errorf("the consumer is not transactional: %w", errors.ErrUnsupported)

// Transact implements [sdk.Transactor]. The parked copies are the last part.
func (c *copier) Transact(ctx context.Context, t sdk.Transaction) error {
	if c.transactor == nil {
		return errNotTransactional
	}
	jobs, err := c.parkingJobs(t.Settlements)
	if err != nil {
		return err
	}
	parts := make([]transact.Part, 0, len(t.Outputs)+1)
	for _, output := range t.Outputs {
		router, err := c.routerFor(ctx, output.Spec)
		if err != nil {
			return err
		}
		parts = append(parts, transact.Part{Messages: output.Messages, Route: router.Route})
	}
	parts = append(parts, transact.Part{
		Messages: make([]sdk.Message, len(jobs)),
		Route: func(ctx context.Context, w *produce.Writer, batch *sdk.Batch) ([]produce.Record, error) {
			records, err := c.routeCopies(ctx, w, jobs, batch)
			if err != nil { // a dead-letter topic that cannot be had holds up only the partitions that need it
				batch.ResolveRest(err)
			}
			return records, nil
		},
	})
	for {
		err := c.Consumer.Transact(ctx, t.Settlements, func(ctx context.Context, by group.Membership, commits map[client.TopicPartition]group.Commit) error {
			return c.transactor.Commit(ctx, parts, by, commits)
		})
		aborted, ok := errors.AsType[*sdk.AbortError](err)
		if !ok {
			return err
		}
		if blamed := c.blameCopies(aborted, len(t.Outputs), jobs); len(blamed.Settlements)+len(blamed.Messages) > 0 {
			return blamed
		}
	}
}

func (c *copier) parkingJobs(settlements []sdk.Settlement) (jobs []*copying, _ error) {
	var failures []sdk.Failure
	for _, s := range settlements {
		if s.Action == sdk.Ack {
			continue
		}
		switch source, held := c.Delivered(s.Token); {
		case !held:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
		case s.Action != sdk.Park:
			failures = append(failures, sdk.Failure{Token: s.Token, Err: errors.New("a transaction can only ack or park")})
		default:
			jobs = append(jobs, &copying{Settlement: s, rec: source})
		}
	}
	if len(failures) > 0 {
		return nil, &sdk.AbortError{Settlements: failures}
	}
	return jobs, nil
}

// blameCopies turns the failures of parked copies into those of their settlements, unless a copy can be made smaller.
func (c *copier) blameCopies(aborted *sdk.AbortError, part int, jobs []*copying) *sdk.AbortError {
	blamed := &sdk.AbortError{Settlements: aborted.Settlements}
	for _, failure := range aborted.Messages {
		if failure.Output != part {
			blamed.Messages = append(blamed.Messages, failure)
		} else if job := jobs[failure.Index]; errors.Is(failure.Err, sdk.ErrTooLarge) && !job.bare {
			c.strip(job)
		} else {
			blamed.Settlements = append(blamed.Settlements, sdk.Failure{Token: job.Token, Err: failure.Err})
		}
	}
	return blamed
}

func (c *copier) routerFor(ctx context.Context, spec sdk.ProducerSpec) (*produce.Router, error) {
	spec.PartitionsChanged, spec.Stalled = nil, nil
	routers, key := c.transactor.routers, fmt.Sprintf("%#v", spec)
	if routers[key] == nil {
		config, err := c.in.Transactions.Output(ctx, spec)
		if err != nil {
			return nil, err
		}
		if len(routers) == maxRouters {
			clear(routers)
		}
		routers[key] = produce.NewRouter(config)
	}
	return routers[key], nil
}

// Transact implements [sdk.Transactor].
func (r *returnReader) Transact(ctx context.Context, t sdk.Transaction) error {
	if c := r.current(); c != nil {
		return c.Transact(ctx, t)
	}
	failures, _ := r.Settle(ctx, t.Settlements)
	return &sdk.AbortError{Settlements: failures}
}
