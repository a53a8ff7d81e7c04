package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

const (
	// auditInterval is the least time between two checks that the broker which
	// gives the metadata is still in the cluster.
	auditInterval = 3 * time.Second
	auditTimeout  = time.Second
	// While so many requests for metadata are under way, more wait for one to end, and then go together.
	ownMetadataRequests = 2
	metadataPatience    = 20 * time.Millisecond
)

// AskAny sends a request to the first broker that answers.
func AskAny[Q, R any](ctx context.Context, c *Cluster, method func(*sarama.Broker, Q) (R, error), request Q) (response R, err error) {
	_, err = c.tryEach(ctx, func(address string) (err error) {
		response, err = Ask(ctx, c, Target{Address: address}, method, request)
		return err
	})
	return response, err
}

// tryEach tries the cluster's brokers and then the seeds. It keeps to the one
// that answers, so that what is learnt never goes back in time.
func (c *Cluster) tryEach(ctx context.Context, attempt func(address string) error) (answered string, err error) {
	c.mu.Lock()
	known := c.known
	c.mu.Unlock()
	var refusal error
	for i, address := range known {
		err = attempt(address)
		if err == nil && i > 0 {
			c.mu.Lock()
			c.known = slices.Concat(known[i:], known[:i])
			c.mu.Unlock()
		}
		if err == nil || ctx.Err() != nil {
			return address, err
		}
		// Another server may have taken over a broker's address, so only a seed's refusal shows a wrong setting.
		if !errors.Is(err, ErrNoAnswer) && slices.Contains(c.seeds, address) {
			refusal = err
		}
	}
	if refusal != nil {
		return "", refusal
	}
	if errors.Is(err, errNoCredentials) {
		return "", fmt.Errorf("%w: %s", errUnreachable, err.Error())
	}
	return "", fmt.Errorf("%w at %s (%s); start it, or check kafka.binder.brokers and its security.protocol", errUnreachable, c.Servers, err.Error())
}

// metadata asks about the given topics, or all for nil. The answer's parts are shared, and must not change.
func (c *Cluster) metadata(ctx context.Context, topics []string) (*sarama.MetadataResponse, error) {
	if topics == nil {
		return c.askMetadata(ctx, nil)
	}
	shared, err := c.described.Do(ctx, topics)
	if err != nil {
		return nil, err
	}
	own, wanted := *shared, slices.Sorted(slices.Values(topics))
	own.Topics = slices.DeleteFunc(slices.Clone(shared.Topics), func(topic *sarama.TopicMetadata) bool {
		_, found := slices.BinarySearch(wanted, topic.Name)
		return !found
	})
	return &own, nil
}

func (c *Cluster) describeAll(ctx context.Context, lists [][]string) (*sarama.MetadataResponse, error) {
	topics := append([]string{}, slices.Concat(lists...)...)
	slices.Sort(topics)
	return c.askMetadata(ctx, slices.Compact(topics))
}

// askMetadata also learns who is in the cluster.
func (c *Cluster) askMetadata(ctx context.Context, topics []string) (response *sarama.MetadataResponse, err error) {
	c.audit(ctx)
	from, err := c.tryEach(ctx, func(address string) (err error) {
		response, err = c.metadataFrom(ctx, address, topics)
		return err
	})
	if err == nil {
		c.learn(from, response)
	}
	return response, err
}

func (c *Cluster) metadataFrom(ctx context.Context, address string, topics []string) (*sarama.MetadataResponse, error) {
	response, err := Ask(ctx, c, Target{Address: address}, (*sarama.Broker).GetMetadata, MetadataRequest(topics))
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(response.Brokers) == 0:
		return nil, fmt.Errorf("%w from %s, which knows no brokers yet", ErrNoAnswer, address)
	case clusterID(response) != c.id && !slices.Contains(c.seeds, address):
		return nil, fmt.Errorf("%w from %s, which now belongs to another cluster", ErrNoAnswer, address)
	}
	return response, nil
}

func clusterID(response *sarama.MetadataResponse) string {
	return *cmp.Or(response.ClusterID, new(""))
}

func addressesOf(response *sarama.MetadataResponse) (addresses []string) {
	for _, broker := range response.Brokers {
		addresses = append(addresses, broker.Addr())
	}
	return addresses
}

// audit turns to another broker if that no longer lists the usual one. A broker
// that is cut off from its cluster goes on answering with what it last knew.
func (c *Cluster) audit(ctx context.Context) {
	c.mu.Lock()
	members := c.members
	due := len(members) > 1 && time.Since(c.audited) > auditInterval
	if due {
		c.audited = time.Now()
	}
	usual := c.known[0]
	c.mu.Unlock()
	if !due {
		return
	}
	others := slices.DeleteFunc(slices.Clone(members), func(address string) bool { return address == usual })
	other := others[rand.IntN(len(others))]
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	response, err := c.metadataFrom(ctx, other, []string{})
	if err == nil && !slices.Contains(addressesOf(response), usual) {
		c.learn(other, response)
	}
}

// learn adopts a broker's list of the cluster's members, and ends the requests
// that wait for an address which is no longer on it.
func (c *Cluster) learn(from string, response *sarama.MetadataResponse) {
	members := slices.Compact(slices.Sorted(slices.Values(addressesOf(response))))
	c.mu.Lock()
	defer c.mu.Unlock()
	gone := func(address string) bool {
		return slices.Contains(c.members, address) && !slices.Contains(members, address)
	}
	for key, p := range c.pools {
		if gone(key.address) {
			p.close()
			delete(c.pools, key)
		}
	}
	maps.DeleteFunc(c.coordinators, func(_, address string) bool { return gone(address) })
	first := slices.Index(members, from)
	if first < 0 {
		first = rand.IntN(len(members))
	}
	seeds := slices.DeleteFunc(slices.Clone(c.seeds), func(seed string) bool { return slices.Contains(members, seed) })
	clear(c.addresses)
	for _, broker := range response.Brokers {
		c.addresses[broker.ID()] = broker.Addr()
	}
	c.id, c.members, c.known = clusterID(response), members, slices.Concat(members[first:], members[:first], seeds)
}

func (c *Cluster) isMember(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.members, address)
}

// Address returns that of the broker with an id, or "" if it is not in the cluster.
func (c *Cluster) Address(id int32) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.addresses[id]
}

func errLeft(address string) error {
	return fmt.Errorf("%w from %s, which is no longer in the cluster", ErrNoAnswer, address)
}

// Watch includes topics in health checks until its result is called.
func (c *Cluster) Watch(topics []string) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watched[&topics] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watched, &topics)
	}
}

// InUse reports whether a binding watches the cluster.
func (c *Cluster) InUse() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.watched) > 0
}

// Ping reports whether the cluster answers and, if asked, whether the watched topics' leaders do.
func (c *Cluster) Ping(ctx context.Context, leaders bool) error {
	topics := []string{}
	c.mu.Lock()
	for watched := range c.watched {
		topics = append(topics, *watched...)
	}
	c.mu.Unlock()
	found, err := c.Layout(ctx, topics)
	if err != nil || !leaders {
		return err
	}
	answered := map[string]bool{}
	for _, at := range found.Partitions() {
		leader := found.Leader(at)
		if leader == "" {
			return fmt.Errorf("partition %d of topic %q has no leader", at.Partition, at.Topic)
		}
		if answered[leader] {
			continue
		}
		if _, err := c.metadataFrom(ctx, leader, []string{}); err != nil {
			return fmt.Errorf("the leader of partition %d of topic %q: %w", at.Partition, at.Topic, err)
		}
		answered[leader] = true
	}
	return nil
}
