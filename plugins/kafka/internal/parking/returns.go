package parking

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/wake"
)

// A group's return path is a topic for each of its sources, made by the first replay.
const (
	// returnPrefix keeps the topic out of patterns such as orders.*, whoever reads them.
	returnPrefix = "return."
	// lookInterval spaces the searches for return topics, and for their new partitions.
	lookInterval = 2 * time.Second
	// deniedInterval spaces the questions that an ACL refuses, since the broker logs each.
	deniedInterval = 15 * time.Second
	trimInterval   = 5 * time.Second
)

// returnTopic ends in a digest where another topic and group could give the same name.
func returnTopic(source, group string) string {
	name := returnPrefix + source + "." + group
	if client.CheckTopicName(name) == nil && !strings.Contains(group, ".") {
		return name
	}
	sum := "-" + client.Digest(source, group)[:8]
	name = client.Sanitize(name)
	return name[:min(len(name), client.MaxTopicName-len(sum))] + sum
}

func returnGroup(group string) string { return group + ".return" }

// isReturnTopic reports whether a topic that the pattern matches is a return path: this
// group's, or that of another topic which it matches.
func (in *Input) isReturnTopic(topic string, all client.Layout) bool {
	rest, prefixed := strings.CutPrefix(topic, returnPrefix)
	for i := 0; prefixed && i < len(rest); i++ {
		source := rest[:i]
		if rest[i] == '.' && all[source] != nil && (in.Pattern.MatchString(source) || topic == returnTopic(source, in.Spec.Group)) {
			return true
		}
	}
	return false
}

// findReturnTopics describes those of the sources' return topics that exist.
func (in *Input) findReturnTopics(ctx context.Context) (client.Layout, error) {
	sources, err := in.findSources(ctx)
	if err != nil {
		return nil, err
	}
	names := []string{}
	for source := range sources {
		names = append(names, in.awaitedTopic(source))
	}
	codes, err := in.Cluster.TopicCodes(ctx, names)
	if err != nil {
		return nil, err
	}
	return in.Cluster.Layout(ctx, slices.DeleteFunc(names, func(name string) bool { return codes[name] == sarama.ErrTopicAuthorizationFailed }))
}

// returnReader is the consumer of a return path or a waiting topic. It joins no group and holds no
// connection until one of its topics exists.
type returnReader struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	started chan struct{} // closed once one of the next two is set
	bound   *copier
	err     error
	trimmed map[client.TopicPartition]int64
}

// BindReturns binds the group's return topics, to read all of what they hold.
func (in *Input) BindReturns(ctx context.Context) sdk.Consumer {
	if in.Group != "" {
		in.Group = returnGroup(in.Group)
	}
	return in.readOnceMade(ctx)
}

// awaitedTopic is what such a consumer reads for one of the input's topics.
func (in *Input) awaitedTopic(source string) string {
	if in.Spec.Waiting != "" {
		return source
	}
	return returnTopic(source, in.Spec.Group)
}

func (in *Input) readOnceMade(ctx context.Context) sdk.Consumer {
	in.Start, in.ResetOffsets, in.Props.MetadataAge = "earliest", false, min(in.Props.MetadataAge, 2*lookInterval)
	r := &returnReader{started: make(chan struct{}), trimmed: map[client.TopicPartition]int64{}}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.running.Go(func() {
		if !in.Finder.await(ctx, in) {
			return
		}
		r.bound, r.err = in.read(ctx, in.findReturnTopics)
		close(r.started)
		for r.err == nil && wake.Sleep(ctx, trimInterval) {
			r.trim(ctx)
		}
	})
	return r
}

func (r *returnReader) awaitStart(ctx context.Context) error {
	select {
	case <-r.started:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// current returns nil until the consumer is bound.
func (r *returnReader) current() *copier {
	select {
	case <-r.started:
		return r.bound
	default:
		return nil
	}
}

func (r *returnReader) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	if err := r.awaitStart(ctx); err != nil {
		return nil, err
	}
	return r.bound.Receive(ctx, limit)
}

func (r *returnReader) Watch(ctx context.Context) error {
	if err := r.awaitStart(ctx); err != nil {
		return err
	}
	return r.bound.Watch(ctx)
}

func (r *returnReader) Settle(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, _ error) {
	if c := r.current(); c != nil {
		return c.Settle(ctx, settlements)
	}
	for _, s := range settlements {
		failures = append(failures, sdk.Failure{Token: s.Token, Err: sdk.ErrStale})
	}
	return failures, nil
}

func (r *returnReader) Backlog(ctx context.Context) (int64, error) {
	if c := r.current(); c != nil {
		return c.Backlog(ctx)
	}
	return 0, nil
}

func (r *returnReader) Close(ctx context.Context) error {
	r.stop()
	r.running.Wait()
	if r.bound == nil {
		return nil
	}
	err := r.bound.Close(ctx)
	if err == nil {
		r.trim(ctx)
	}
	return err
}

// trim deletes what the group has committed in this member's partitions, since no retention does.
func (r *returnReader) trim(ctx context.Context) {
	c := r.bound
	var partitions []client.TopicPartition
	positions := c.Positions()
	for at, position := range positions {
		if position > r.trimmed[at] {
			partitions = append(partitions, at)
		}
	}
	if len(partitions) == 0 {
		return
	}
	// After any other failure the next round tries again.
	commits, _ := group.Committed(ctx, c.Cluster, c.Group, partitions)
	leaders, _ := c.Cluster.Layout(ctx, client.TopicsOf(partitions))
	for at, commit := range commits {
		handled := min(commit.Offset, positions[at]) // the commit is ahead for a moment after a truncation
		err := c.Cluster.DeleteRecords(ctx, leaders.Leader(at), at, handled)
		denied := errors.Is(err, sarama.ErrTopicAuthorizationFailed)
		if denied {
			c.in.Warn(fmt.Sprintf("records stay in topic %q after they are handled; grant this client Delete on it", at.Topic))
		}
		if err == nil || denied {
			r.trimmed[at] = handled
		}
	}
}
