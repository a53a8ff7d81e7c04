package parking

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/produce"
	"github.com/streamhost/streamhost/plugins/kafka/internal/record"
	"github.com/streamhost/streamhost/plugins/kafka/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// As with returnPrefix, these keep waiting topics out of patterns such as orders.*.
	retryPrefix, delayPrefix = "retry.", "delay."
	// maxWaitingPartitions is enough for hosts to share the moving, and keeps a ladder small.
	maxWaitingPartitions = 4
)

// waitingNames are the names of a ladder's topics that the host uses.
var waitingNames = []string{"500ms", "2s", "10s", "1m", "10m", "1h", "12h", "used"}

// waitingTopic names one of the topics in which a group's retries wait, or with no group a topic's delayed records.
func waitingTopic(source, group, name string) string {
	stem := delayPrefix + source
	if group != "" {
		stem = retryPrefix + source + "." + group
	}
	if client.CheckTopicName(stem+"."+name) == nil && !strings.Contains(group, ".") {
		return stem + "." + name
	}
	end := "-" + client.Digest(source, group)[:8] + "." + name
	stem = client.Sanitize(stem)
	return stem[:min(len(stem), client.MaxTopicName-len(end))] + end
}

func waitingGroup(source, group, name string) string {
	if group == "" {
		return "streamhost.delay." + source + "." + name
	}
	return group + ".retry." + name
}

// waitingShape captures a waiting topic's source and group, and its digest if it has one.
var waitingShape = regexp.MustCompile(`^(?:retry|delay)\.(.+?)(-[0-9a-f]{8})?\.(?:` + strings.Join(waitingNames, "|") + `)$`)

// isWaitingTopic reports whether a topic belongs to the ladder of another, or of a pattern.
func isWaitingTopic(topic string, all client.Layout) bool {
	match := waitingShape.FindStringSubmatch(topic)
	if match == nil {
		return false
	}
	source := match[1]
	if at := strings.LastIndexByte(source, '.'); at >= 0 && strings.HasPrefix(topic, retryPrefix) {
		source = source[:at]
	}
	return match[2] != "" || all[source] != nil || isNotes(source)
}

// isNotes reports whether a source is the name under which hosts note their dynamic destinations, and so no topic.
func isNotes(source string) bool { return strings.HasSuffix(source, "dynamic-destinations") }

// BindWaiting binds one of the input's waiting topics, to read all that it holds once it exists.
func (in *Input) BindWaiting(ctx context.Context) sdk.Consumer {
	topic := waitingTopic(in.Spec.Destination, in.Spec.Group, in.Spec.Waiting)
	in.Group = waitingGroup(in.Spec.Destination, in.Spec.Group, in.Spec.Waiting)
	in.Spec.Destination, in.Spec.Group, in.Topics, in.Pattern = topic, in.Group, []string{topic}, nil
	in.Rebalance, in.AckMode, in.Decoder, in.DeadLetterName = true, "", record.Decoder{}, ""
	in.DeadLetterPartitions, in.DeadLetterOptions = 0, client.TopicOptions{ReplicationFactor: in.DeadLetterOptions.ReplicationFactor}
	return in.readOnceMade(ctx)
}

// PrepareWaiting makes one of the input's waiting topics, and says how its records are written.
func (in *Input) PrepareWaiting(ctx context.Context, spec sdk.ProducerSpec) (produce.Config, error) {
	spec.Destination = waitingTopic(spec.Destination, spec.ReturnTo, spec.Waiting)
	plan, err := in.planWaiting(ctx, spec.Destination)
	if err == nil {
		err = in.checkTopic(ctx, plan.Name)
	}
	if err != nil {
		return produce.Config{}, err
	}
	partitions, err := in.Provisioner.Provision(ctx, in.CopyCluster, plan)
	if err != nil {
		return produce.Config{}, err
	}
	in.Finder.lookNow()
	return produce.Config{
		Spec: spec, Logger: in.Logger, Partitions: partitions, Encoder: record.NewEncoder(spec, record.Format{}, record.Format{}, nil, nil),
	}, nil
}

func (in *Input) planWaiting(ctx context.Context, name string) (plan client.TopicPlan, err error) {
	plan = client.TopicPlan{Name: name, Partitions: maxWaitingPartitions, Fixed: true, Defaults: keepForever()}
	if in.Pattern == nil && !isNotes(in.Topics[0]) {
		plan, err = in.planCopies(ctx, in.Topics[0], name)
	}
	plan.TopicOptions = client.TopicOptions{ReplicationFactor: in.DeadLetterOptions.ReplicationFactor}
	plan.Partitions = min(plan.Partitions, maxWaitingPartitions)
	// What the destination would refuse when it is due must be refused now, while the sender can be told.
	if limit, _ := strconv.Atoi(plan.Defaults[client.MaxMessageBytes]); limit > 0 && in.Spec.Group == "" {
		plan.Defaults[client.MaxMessageBytes] = strconv.Itoa(limit - deadLetterRoom)
	}
	return plan, err
}

// checkTopic refuses a topic that could lose a waiting record, and a missing one that the binder may not make.
func (in *Input) checkTopic(ctx context.Context, topic string) error {
	const needs = "retention.ms=-1, retention.bytes=-1 and cleanup.policy=delete"
	switch count, err := in.CopyCluster.AwaitPartitions(ctx, topic, 0); {
	case err != nil, count == 0 && in.Provisioner.Create:
		return err
	case count == 0:
		return client.Invalid("topic %q does not exist, and auto-create-topics is off; create it with %s", topic, needs)
	}
	wanted := keepForever()
	settings, err := in.CopyCluster.TopicSettings(ctx, topic, slices.Collect(maps.Keys(wanted))...)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if want, matters := wanted[name]; matters && settings[name] != want {
			return client.Invalid("topic %q has %s=%s, which could delete a waiting message; give it %s", topic, name, settings[name], needs)
		}
	}
	return err
}

// returnWriter turns the retries of a producer into records of their sources' return topics.
type returnWriter struct {
	in   *Input
	mode sdk.HeaderMode
	// partitions has, by source, how many its return topic has.
	partitions map[string]int
}

// PrepareReturns makes the return topics of the input's own topics, and says how retries are written to any source's.
func (in *Input) PrepareReturns(ctx context.Context, spec sdk.ProducerSpec) (produce.Config, error) {
	w := &returnWriter{in: in, mode: spec.HeaderMode, partitions: map[string]int{}}
	for _, source := range in.Topics {
		if err := w.provision(ctx, source); err != nil {
			return produce.Config{}, err
		}
	}
	spec.Partitioned = false
	return produce.Config{
		Spec: spec, Logger: in.Logger, Partitions: 1, Redirect: w.redirect, Encoder: record.NewEncoder(spec, record.Format{}, in.Decoder.Values, nil, nil),
	}, nil
}

func (w *returnWriter) provision(ctx context.Context, source string) (err error) {
	topic := returnTopic(source, w.in.Spec.Group)
	if err := w.in.checkTopic(ctx, topic); err != nil {
		return err
	}
	if w.in.Provisioner.Create {
		if err := w.in.provisionReturns(ctx, source); err != nil {
			return err
		}
	}
	w.partitions[source], err = w.in.CopyCluster.AwaitPartitions(ctx, topic, 1)
	w.in.Finder.lookNow()
	return err
}

// redirect gives a record the headers that a replayed one has, so that it looks and parks as the original.
func (w *returnWriter) redirect(ctx context.Context, m *sdk.Message, rec *wire.Record) (to client.TopicPartition, _ error) {
	retry, err := sdk.ReadRetry(m.Headers)
	if err != nil {
		return to, err
	}
	if !w.in.reads(retry.Source) || retry.Partition < 0 {
		return to, fmt.Errorf("%w: the input does not read partition %d of topic %q", sdk.ErrRefused, retry.Partition, retry.Source)
	}
	if count := w.partitions[retry.Source]; count == 0 || retry.Partition >= count && w.in.Provisioner.Create {
		if err := w.provision(ctx, retry.Source); err != nil {
			return to, err
		}
	}
	opened := record.Open(*rec, w.mode)
	opened.Drop(deadLetterHeaders...)
	opened.Add(originalTopicHeader, retry.Source)
	opened.Add(originalPartitionHeader, int32(retry.Partition))
	opened.Add(originalOffsetHeader, retry.Offset)
	opened.Add(originalTimeHeader, retry.Time.UnixMilli())
	opened.Add(originalTimeTypeHeader, "CreateTime")
	if retry.Rounds > 0 {
		opened.Add(record.RoundsHeader, retry.Rounds)
	}
	*rec, err = opened.Seal(rec.Key)
	return client.TopicPartition{Topic: returnTopic(retry.Source, w.in.Spec.Group), Partition: int32(retry.Partition % w.partitions[retry.Source])}, err
}
