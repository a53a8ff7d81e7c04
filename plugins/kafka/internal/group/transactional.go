package group

import (
	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/client"
)

// TransactionalCommit returns the request that adds positions to a transaction, less the
// producer. From this version on it names the member, whose generation the coordinator checks.
func TransactionalCommit(by Membership, commits map[client.TopicPartition]Commit) *sarama.TxnOffsetCommitRequest {
	request := &sarama.TxnOffsetCommitRequest{
		Version: 3, GroupID: by.Group, GenerationID: by.Generation, MemberID: by.ID, GroupInstanceID: by.instance,
		Topics: map[string][]*sarama.PartitionOffsetMetadata{},
	}
	for at, commit := range commits {
		request.Topics[at.Topic] = append(request.Topics[at.Topic], &sarama.PartitionOffsetMetadata{
			Partition: at.Partition, Offset: commit.Offset, LeaderEpoch: commit.Epoch, Metadata: &commit.Note,
		})
	}
	return request
}
