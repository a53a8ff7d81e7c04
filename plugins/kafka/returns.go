package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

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
	if checkTopicName(name) == nil && !strings.Contains(group, ".") {
		return name
	}
	sum := "-" + digest(source, group)[:8]
	name = notInTopicName.ReplaceAllString(name, "_")
	return name[:min(len(name), maxTopicName-len(sum))] + sum
}

func returnGroup(group string) string { return group + ".return" }

// isReturnTopic reports whether a topic that the pattern matches is a return path: this
// group's, or that of another topic which it matches.
func (c *consumer) isReturnTopic(topic string, all layout) bool {
	rest, prefixed := strings.CutPrefix(topic, returnPrefix)
	for i := 0; prefixed && i < len(rest); i++ {
		source := rest[:i]
		if rest[i] == '.' && all[source] != nil && (c.pattern.MatchString(source) || topic == returnTopic(source, c.spec.Group)) {
			return true
		}
	}
	return false
}

// readReturns makes a consumer read its group's return topics, all of what they hold.
func (c *consumer) readReturns() {
	c.group, c.start, c.options.ResetOffsets = returnGroup(c.spec.Group), "earliest", false
	c.props.MetadataAge = min(c.props.MetadataAge, 2*lookInterval)
}

// findReturnTopics describes those of the sources' return topics that exist.
func (c *consumer) findReturnTopics(ctx context.Context, sources layout) (layout, error) {
	names := []string{}
	for source := range sources {
		names = append(names, returnTopic(source, c.spec.Group))
	}
	codes, err := c.cluster.topicCodes(ctx, names)
	if err != nil {
		return nil, err
	}
	return c.cluster.layout(ctx, slices.DeleteFunc(names, func(name string) bool { return codes[name] == sarama.ErrTopicAuthorizationFailed }))
}

// topicCodes returns what the cluster says of each topic, where one refusal is no error.
func (c *cluster) topicCodes(ctx context.Context, topics []string) (map[string]sarama.KError, error) {
	codes := map[string]sarama.KError{}
	if len(topics) == 0 {
		return codes, nil
	}
	response, err := c.metadata(ctx, topics)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		codes[topic.Name] = topic.Err
	}
	return codes, nil
}

// returnFinder looks for the return topics of all of a binder's inputs at once,
// in one goroutine that runs while any of them waits.
type returnFinder struct {
	mu      sync.Mutex
	waiting map[*consumer]wake.Signal
	stop    context.CancelFunc
	joined  wake.Signal
	denied  map[clusterTopic]time.Time // when each was last refused
}

type clusterTopic struct {
	cluster *cluster
	topic   string
}

// await reports false if the context ends before one of a consumer's return topics exists.
func (f *returnFinder) await(ctx context.Context, c *consumer) bool {
	found := wake.NewSignal()
	f.mu.Lock()
	if f.waiting == nil {
		f.waiting, f.denied = map[*consumer]wake.Signal{}, map[clusterTopic]time.Time{}
	}
	if len(f.waiting) == 0 {
		var looking context.Context
		looking, f.stop = context.WithCancel(context.WithoutCancel(ctx))
		f.joined = wake.NewSignal()
		go f.run(looking, f.joined)
	}
	f.waiting[c] = found
	f.joined.Raise()
	f.mu.Unlock()

	select {
	case <-found:
	case <-ctx.Done():
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.waiting, c)
	if len(f.waiting) == 0 {
		f.stop()
	}
	return ctx.Err() == nil
}

func (f *returnFinder) run(ctx context.Context, joined wake.Signal) {
	const gather = 200 * time.Millisecond // inputs that start together share a request
	for {
		select {
		case <-joined:
		case <-time.After(lookInterval - gather):
		case <-ctx.Done():
			return
		}
		byCluster := map[*cluster][]*consumer{}
		f.mu.Lock()
		for c := range f.waiting {
			byCluster[c.cluster] = append(byCluster[c.cluster], c)
		}
		f.mu.Unlock()
		var looks sync.WaitGroup
		for in, consumers := range byCluster {
			looks.Go(func() { f.look(ctx, in, consumers) })
		}
		looks.Wait()
		wake.Sleep(ctx, gather)
	}
}

// look ignores a cluster that fails, which the inputs' subscriptions report.
func (f *returnFinder) look(ctx context.Context, in *cluster, consumers []*consumer) {
	var all layout
	if slices.ContainsFunc(consumers, func(c *consumer) bool { return c.pattern != nil }) {
		all, _ = in.layout(ctx, nil)
	}
	readers := map[string][]*consumer{}
	for _, c := range consumers {
		sources := c.topics
		if c.pattern != nil {
			sources = slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(topic string) bool { return !c.pattern.MatchString(topic) })
		}
		for _, source := range sources {
			topic := returnTopic(source, c.spec.Group)
			if time.Since(f.deniedAt(in, topic)) > deniedInterval {
				readers[topic] = append(readers[topic], c)
			}
		}
	}
	codes, _ := in.topicCodes(ctx, slices.Collect(maps.Keys(readers)))
	f.mu.Lock()
	defer f.mu.Unlock()
	for topic, code := range codes {
		delete(f.denied, clusterTopic{in, topic})
		if code == sarama.ErrTopicAuthorizationFailed {
			f.denied[clusterTopic{in, topic}] = time.Now()
		}
		for _, c := range readers[topic] {
			if code == sarama.ErrNoError {
				f.waiting[c].Raise()
			}
		}
	}
}

// deniedAt is zero unless an ACL hid the topic at the last look.
func (f *returnFinder) deniedAt(in *cluster, topic string) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.denied[clusterTopic{in, topic}]
}

// returnReader is the consumer of a return path. It joins no group and holds no
// connection until one of its topics exists.
type returnReader struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	started chan struct{} // closed once one of the next two is set
	bound   *consumer
	err     error
	trimmed map[place]int64
}

func (b *binder) bindReturns(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	unbound, err := b.newConsumer(spec)
	if err != nil {
		return nil, err
	}
	r := &returnReader{started: make(chan struct{}), trimmed: map[place]int64{}}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.running.Go(func() {
		if !b.returns.await(ctx, unbound) {
			return
		}
		r.bound, r.err = b.bindConsumer(ctx, spec)
		close(r.started)
		for r.err == nil && wake.Sleep(ctx, trimInterval) {
			r.trim(ctx)
		}
	})
	return r, nil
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
func (r *returnReader) current() *consumer {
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
	var places []place
	c.mu.Lock()
	for at, claim := range c.claims {
		if claim.tracker != nil && claim.tracker.Position() > r.trimmed[at] {
			places = append(places, at)
		}
	}
	c.mu.Unlock()
	if len(places) == 0 {
		return
	}
	// After any other failure the next round tries again.
	commits, _ := c.cluster.committed(ctx, c.group, places)
	leaders, _ := c.cluster.layout(ctx, topicsOf(places))
	for at, commit := range commits {
		err := c.cluster.deleteRecords(ctx, leaders.leader(at), at, commit.offset)
		denied := errors.Is(err, sarama.ErrTopicAuthorizationFailed)
		if denied {
			c.binder.warn(fmt.Sprintf("replayed records stay in topic %q after they are handled; grant this client Delete on it", at.topic))
		}
		if err == nil || denied {
			r.trimmed[at] = commit.offset
		}
	}
}

func (c *cluster) deleteRecords(ctx context.Context, leader string, at place, before int64) error {
	response, err := ask(ctx, c, target{address: leader}, (*sarama.Broker).DeleteRecords, &sarama.DeleteRecordsRequest{
		Version: 1, Timeout: c.RequestTimeout,
		Topics: map[string]*sarama.DeleteRecordsRequestTopic{at.topic: {PartitionOffsets: map[int32]int64{at.partition: before}}},
	})
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = check(partition.Err, "topic", at.topic)
		}
	}
	return err
}
