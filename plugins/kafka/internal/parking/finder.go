package parking

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/sdk/wake"
)

// ReturnFinder looks for the return topics of all of a binder's inputs at once,
// in one goroutine that runs while any of them waits.
type ReturnFinder struct {
	mu      sync.Mutex
	waiting map[*Input]wake.Signal
	stop    context.CancelFunc
	joined  wake.Signal
	denied  map[clusterTopic]time.Time // when each was last refused
	changed wake.Broadcast             // a topic has entered or left denied
}

type clusterTopic struct {
	cluster *client.Cluster
	topic   string
}

// await reports false if the context ends before one of an input's return topics exists.
func (f *ReturnFinder) await(ctx context.Context, in *Input) bool {
	found := wake.NewSignal()
	f.mu.Lock()
	if f.waiting == nil {
		f.waiting, f.denied = map[*Input]wake.Signal{}, map[clusterTopic]time.Time{}
	}
	if len(f.waiting) == 0 {
		var looking context.Context
		looking, f.stop = context.WithCancel(context.WithoutCancel(ctx))
		f.joined = wake.NewSignal()
		go f.run(looking, f.joined)
	}
	f.waiting[in] = found
	f.joined.Raise()
	f.mu.Unlock()

	found.Wait(ctx, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.waiting, in)
	if len(f.waiting) == 0 {
		f.stop()
	}
	return ctx.Err() == nil
}

// lookNow is for when a topic has just been made.
func (f *ReturnFinder) lookNow() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.waiting) > 0 {
		f.joined.Raise()
	}
}

func (f *ReturnFinder) run(ctx context.Context, joined wake.Signal) {
	const gather = 200 * time.Millisecond // inputs that start together share a request
	for joined.Wait(ctx, time.After(lookInterval-gather)) {
		byCluster := map[*client.Cluster][]*Input{}
		f.mu.Lock()
		for in := range f.waiting {
			byCluster[in.Cluster] = append(byCluster[in.Cluster], in)
		}
		f.mu.Unlock()
		var looks sync.WaitGroup
		for on, inputs := range byCluster {
			looks.Go(func() { f.look(ctx, on, inputs) })
		}
		looks.Wait()
		wake.Sleep(ctx, gather)
	}
}

// look ignores a cluster that fails, which the inputs' subscriptions report.
func (f *ReturnFinder) look(ctx context.Context, on *client.Cluster, inputs []*Input) {
	var all client.Layout
	if slices.ContainsFunc(inputs, func(in *Input) bool { return in.Pattern != nil }) {
		all, _ = on.Layout(ctx, nil)
	}
	readers := map[string][]*Input{}
	for _, in := range inputs {
		sources := in.Topics
		if in.Pattern != nil {
			sources = slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(topic string) bool { return !in.Pattern.MatchString(topic) })
		}
		for _, source := range sources {
			topic := in.awaitedTopic(source)
			if time.Since(f.deniedAt(on, topic)) > deniedInterval {
				readers[topic] = append(readers[topic], in)
			}
		}
	}
	codes, _ := on.TopicCodes(ctx, slices.Collect(maps.Keys(readers)))
	f.mu.Lock()
	defer f.mu.Unlock()
	for topic, code := range codes {
		key, denied := clusterTopic{on, topic}, code == sarama.ErrTopicAuthorizationFailed
		if denied == f.denied[key].IsZero() {
			f.changed.Raise()
		}
		delete(f.denied, key)
		if denied {
			f.denied[key] = time.Now()
		}
		for _, in := range readers[topic] {
			if code == sarama.ErrNoError {
				f.waiting[in].Raise()
			}
		}
	}
}

// deniedAt is zero unless an ACL hid the topic at the last look.
func (f *ReturnFinder) deniedAt(on *client.Cluster, topic string) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.denied[clusterTopic{on, topic}]
}
