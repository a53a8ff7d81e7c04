// Package parking wraps a consumer so that it parks failed records in
// dead-letter topics, lists those, and replays them through the group's return topics.
package parking

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/fetch"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk"
)

// Input is a binding that reads topics, with the places where its failed records go.
type Input struct {
	fetch.Config
	Pattern *regexp.Regexp // nil unless the destination is one

	DeadLetterName       string // instead of one for each source
	DeadLetterPartitions int
	DeadLetterOptions    client.TopicOptions

	// Copies are written with the outputs' settings.
	CopyCluster *client.Cluster
	CopyProps   client.Properties

	// Transactions is nil unless the input is transactional.
	Transactions *Transactions

	Provisioner client.Provisioner
	Finder      *ReturnFinder
	Warn        func(string)
}

// Subscribe binds the input's subscription.
func (in *Input) Subscribe(ctx context.Context) (sdk.Consumer, error) {
	in.Remarked = &in.Finder.changed
	c, err := in.read(ctx, in.findSources)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// View returns the input's group and topics, without joining the one or creating the other.
func (in *Input) View(ctx context.Context) (group.View, error) {
	topics, err := in.Cluster.Layout(ctx, in.Topics)
	if in.Pattern != nil {
		topics = in.match(topics)
	}
	if err == nil && len(topics) < max(len(in.Topics), 1) {
		err = client.Invalid("there is no topic %q", in.Spec.Destination)
	}
	return group.View{Cluster: in.Cluster, Group: in.Group, Topics: topics, Isolation: in.Isolation()}, err
}

// read starts a consumer of the topics that find describes.
func (in *Input) read(ctx context.Context, find func(context.Context) (client.Layout, error)) (*copier, error) {
	config := in.Config
	config.Find, config.Keep, config.Complete, config.Mark = find, in.parkedHere, in.traceOrigin, in.readerMark
	c := &copier{in: in}
	var err error
	if in.Transactions != nil {
		if c.transactor, err = in.openTransactor(ctx); err != nil {
			return nil, err
		}
		config.Store = c.transactor.Store
	}
	if c.Consumer, err = fetch.Start(ctx, config); err != nil {
		if c.transactor != nil {
			c.transactor.Close(ctx)
		}
		return nil, err
	}
	return c, nil
}

// findSources describes the topics that the destination stands for.
func (in *Input) findSources(ctx context.Context) (client.Layout, error) {
	found, _, err := in.Cluster.Describe(ctx, in.Topics, true)
	if err != nil || in.Pattern == nil {
		return found, err
	}
	return in.match(found), nil
}

// derivedSuffix is what return, retry and delay topics add to the name of their source, and Spring's retry and dead-letter topics.
var derivedSuffix = regexp.MustCompile(`^(\..+\.return|\..+\.retry\..+|\.delay\..+|\.DLT|-dlt|-retry(-\d+)?)$`)

// isDerived reports whether a topic is named after one of the sources, because it holds its failed or waiting messages.
func isDerived(topic string, sources client.Layout) bool {
	parked, isParked := strings.CutPrefix(topic, "error.")
	for i := range topic {
		if sources[topic[:i]] != nil && derivedSuffix.MatchString(topic[i:]) ||
			isParked && i < len(parked) && parked[i] == '.' && sources[parked[:i]] != nil {
			return true
		}
	}
	return false
}

// match returns the topics that the pattern stands for. It skips those from which
// messages would come twice or early, or be parked again without end.
func (in *Input) match(all client.Layout) client.Layout {
	matched := maps.Clone(all)
	maps.DeleteFunc(matched, func(topic string, _ []string) bool { return !in.Pattern.MatchString(topic) })
	found := client.Layout{}
	for topic, leaders := range matched {
		if in.isDeadLetterTopic(topic) || in.isReturnTopic(topic, all) || isWaitingTopic(topic, all) || isDerived(topic, matched) {
			in.Warn(fmt.Sprintf("the pattern %s skips the topic %s, which holds failed or waiting messages; "+
				"to read it, name it as a destination", in.Spec.Destination, topic))
		} else {
			found[topic] = leaders
		}
	}
	return found
}
