package kafka_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/sdk"
)

// written is how much a broker has written, to files and sockets.
func written(node *testbroker.Node) (bytes int) {
	var read int
	must(fmt.Sscanf(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", node.PID())))), "rchar: %d\nwchar: %d", &read, &bytes))
	return bytes
}

func TestClientRackReadsFromAFollower(t *testing.T) {
	t.Parallel()
	cluster := testbroker.PrivateKafka(t, testbroker.Options{Nodes: 3, Racks: true})
	leader, follower := cluster.Nodes[0], cluster.Nodes[1]
	r := rigOn(t, leader.Addr)
	r.ok(r.admin.CreateTopic(r.topic, &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{0: {1, 2, 3}}}, false))
	out := r.producer(1)
	in := r.consumer(property("client.rack", follower.Name), property("metadata.max.age.ms", "1000"))

	const count, size = 16, 256 << 10
	offset := int64(0)
	pass := func() {
		t.Helper()
		for range count {
			r.send(out, sdk.Message{Payload: []byte(strings.Repeat("x", size))})
			got := in.take(1)
			if got[0].Offset != offset {
				t.Fatalf("got offset %d, want %d", got[0].Offset, offset)
			}
			in.settle(sdk.Ack, got...)
			offset++
		}
	}
	// Both followers store each record, and one also sends it on.
	r.eventually("the follower in the rack serves the records", func() bool {
		before := written(follower) - written(cluster.Nodes[2])
		pass()
		return written(follower)-written(cluster.Nodes[2])-before > count*size*3/4
	})
	r.ok(follower.Shutdown(r.ctx))
	pass()
}
