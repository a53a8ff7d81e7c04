package transact

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
	"github.com/streamhost/streamhost/plugins/kafka/internal/group"
	"github.com/streamhost/streamhost/sdk/wake"
)

// fencingVersion is that of InitProducerId and of TxnOffsetCommit in Kafka 2.5,
// the first to check a member's generation. sarama lowers a request's version to the broker's.
const fencingVersion = 3

var errCannotFence = client.Invalid("transactions need Kafka 2.5 or later, which can fence a member that has lost its partitions; " +
	"upgrade the brokers, or remove transaction.transaction-id-prefix")

func isFenced(err error) bool {
	return client.IsAny(err, sarama.ErrProducerFenced, sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidTxnState)
}

// noting has the producer remember each try at a request that gets no answer.
func noting[Q, R any](p *Producer, method func(*sarama.Broker, Q) (R, error)) func(*sarama.Broker, Q) (R, error) {
	return func(broker *sarama.Broker, request Q) (R, error) {
		response, err := method(broker, request)
		p.unanswered = p.unanswered || err != nil
		return response, err
	}
}

// ask sends a request to the transaction's coordinator, until result accepts the answer.
func ask[Q, R any](ctx context.Context, p *Producer, method func(*sarama.Broker, Q) (R, error), request Q, result func(R) sarama.KError) (response R, err error) {
	attempt := func() (err error) {
		if p.coordinator == "" {
			if p.coordinator, err = p.findCoordinator(ctx); err != nil {
				return err
			}
		}
		if response, err = client.Ask(ctx, p.Cluster, client.Target{Address: p.coordinator}, noting(p, method), request); err == nil {
			err = p.check(result(response))
		}
		if client.Retriable(err) {
			p.coordinator = ""
		}
		return err
	}
	// The coordinator takes a few milliseconds to end the last transaction, after it has answered.
	pauses, deadline := client.NewBackOff(), time.Now().Add(p.Cluster.RequestTimeout)
	pauses.InitialInterval = time.Millisecond
	for {
		err = p.Cluster.Retry(ctx, attempt)
		if !client.IsAny(err, sarama.ErrConcurrentTransactions) || time.Now().After(deadline) || !wake.Sleep(ctx, pauses.NextBackOff()) {
			return response, err
		}
	}
}

func (p *Producer) check(code sarama.KError) error {
	switch code {
	case sarama.ErrTransactionalIDAuthorizationFailed:
		return client.Invalid("in the broker's ACLs grant this client Write on the transactional ids that start with %q: %w", p.Prefix, code)
	case sarama.ErrInvalidTransactionTimeout:
		return client.Invalid("set transaction.timeout.ms within the broker's transaction.max.timeout.ms: %w", code)
	}
	return client.Check(code, "transactional id", p.as.ID)
}

func (p *Producer) findCoordinator(ctx context.Context) (string, error) {
	request := &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: p.as.ID, CoordinatorType: sarama.CoordinatorTransaction}
	response, err := client.AskAny(ctx, p.Cluster, (*sarama.Broker).FindCoordinator, request)
	if err == nil {
		err = p.check(response.Err)
	}
	if err != nil {
		return "", err
	}
	return response.Coordinator.Addr(), nil
}

// initProducer names no earlier epoch. So the coordinator aborts an open transaction
// under a higher one, and its markers keep a late record out of the partitions.
func (p *Producer) initProducer(ctx context.Context) error {
	request := &sarama.InitProducerIDRequest{
		Version: fencingVersion, TransactionalID: &p.as.ID, TransactionTimeout: p.Props.TransactionTimeout, ProducerID: -1, ProducerEpoch: -1,
	}
	response, err := ask(ctx, p, (*sarama.Broker).InitProducerID, request, func(r *sarama.InitProducerIDResponse) sarama.KError { return r.Err })
	switch {
	case request.Version < fencingVersion:
		return errCannotFence
	case client.IsAny(err, sarama.ErrConsumerCoordinatorNotAvailable):
		return fmt.Errorf("%w; the cluster needs as many brokers as its transaction.state.log.replication.factor", err)
	case err != nil:
		return err
	}
	p.as.ProducerID, p.as.Epoch = response.ProducerID, response.ProducerEpoch
	return nil
}

// addPartitions also returns the topics that an ACL keeps this client from writing to.
func (p *Producer) addPartitions(ctx context.Context, partitions []client.TopicPartition) (denied map[string]bool, err error) {
	p.open, denied = true, map[string]bool{}
	_, err = ask(ctx, p, (*sarama.Broker).AddPartitionsToTxn, &sarama.AddPartitionsToTxnRequest{
		Version: 1, TransactionalID: p.as.ID, ProducerID: p.as.ProducerID, ProducerEpoch: p.as.Epoch, TopicPartitions: client.PartitionsByTopic(partitions),
	}, func(r *sarama.AddPartitionsToTxnResponse) sarama.KError {
		for topic, outcomes := range r.Errors {
			if firstError(outcomes) == sarama.ErrTopicAuthorizationFailed {
				denied[topic] = true
			}
		}
		return firstError(slices.Concat(slices.Collect(maps.Values(r.Errors))...))
	})
	return denied, err
}

// firstError prefers a partition's own error to that of one which was only not attempted.
func firstError(outcomes []*sarama.PartitionError) (code sarama.KError) {
	for _, outcome := range outcomes {
		if code == sarama.ErrNoError || code == sarama.ErrOperationNotAttempted {
			code = cmp.Or(outcome.Err, code)
		}
	}
	return code
}

func (p *Producer) addOffsets(ctx context.Context, by group.Membership, commits map[client.TopicPartition]group.Commit) error {
	p.open = true
	_, err := ask(ctx, p, (*sarama.Broker).AddOffsetsToTxn, &sarama.AddOffsetsToTxnRequest{
		Version: 1, TransactionalID: p.as.ID, ProducerID: p.as.ProducerID, ProducerEpoch: p.as.Epoch, GroupID: by.Group,
	}, func(r *sarama.AddOffsetsToTxnResponse) sarama.KError { return r.Err })
	if err != nil {
		return err
	}
	request := group.TransactionalCommit(by, commits)
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = p.as.ID, p.as.ProducerID, p.as.Epoch
	_, err = client.AskCoordinator(ctx, p.Cluster, by.Group, 0, noting(p, (*sarama.Broker).TxnOffsetCommit), request,
		func(r *sarama.TxnOffsetCommitResponse) sarama.KError {
			return firstError(slices.Concat(slices.Collect(maps.Values(r.Topics))...))
		})
	if request.Version < fencingVersion {
		return errCannotFence
	}
	return err
}

func (p *Producer) endTransaction(ctx context.Context) error {
	_, err := ask(ctx, p, (*sarama.Broker).EndTxn, &sarama.EndTxnRequest{
		Version: 1, TransactionalID: p.as.ID, ProducerID: p.as.ProducerID, ProducerEpoch: p.as.Epoch, TransactionResult: true,
	}, func(r *sarama.EndTxnResponse) sarama.KError { return r.Err })
	p.open = err != nil
	return err
}
