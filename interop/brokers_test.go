package interop

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// broker looks at what is stored, without either side's binder.
type broker interface {
	address() string
	// topology describes, a line each, the objects that have the word in their names.
	topology(t *testing.T, word string) []string
	// formats counts the stored units of a destination by their format.
	formats(t *testing.T, destination string) map[string]int
}

// rabbit is a virtual host of the test's own.
type rabbit struct{ url, admin, vhost string }

func newRabbit(t *testing.T) *rabbit {
	r := &rabbit{admin: testbroker.RabbitAdmin(t), vhost: "interop-" + rand.Text()}
	address, err := url.Parse(testbroker.Rabbit(t))
	testkit.Must(t, err)
	r.url = address.JoinPath(r.vhost).String()
	r.call(t, http.MethodPut, "vhosts/"+r.vhost, "{}", nil)
	t.Cleanup(func() { r.call(t, http.MethodDelete, "vhosts/"+r.vhost, "", nil) })
	r.call(t, http.MethodPut, "permissions/"+r.vhost+"/"+address.User.Username(), `{"configure":".*","write":".*","read":".*"}`, nil)
	return r
}

func (r *rabbit) address() string { return r.url }

func (r *rabbit) call(t *testing.T, method, path, body string, into any) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, r.admin+"/api/"+path, strings.NewReader(body))
	testkit.Must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= 300 {
		t.Fatalf("%s %s: %s", method, path, response.Status)
	}
	if into != nil {
		testkit.Must(t, json.NewDecoder(response.Body).Decode(into))
	}
}

func (r *rabbit) topology(t *testing.T, word string) (lines []string) {
	var definitions struct{ Exchanges, Queues, Bindings []json.RawMessage }
	r.call(t, http.MethodGet, "definitions/"+r.vhost, "", &definitions)
	for _, objects := range [][]json.RawMessage{definitions.Exchanges, definitions.Queues, definitions.Bindings} {
		for _, object := range objects {
			// A partition's lock is ours alone, and goes with its holder.
			if bytes.Contains(object, []byte(word)) && !bytes.Contains(object, []byte(`.lock"`)) {
				lines = append(lines, canonical(object))
			}
		}
	}
	return lines
}

// formats empties the queue of the required group "wire".
func (r *rabbit) formats(t *testing.T, destination string) map[string]int {
	var messages []struct {
		Properties struct {
			Encoding string `json:"content_encoding"`
			Headers  struct{ SpringBatchFormat string }
		}
	}
	r.call(t, http.MethodPost, "queues/"+r.vhost+"/"+destination+".wire/get",
		`{"count":10000,"ackmode":"ack_requeue_false","encoding":"base64","truncate":1}`, &messages)
	counts := map[string]int{}
	for _, m := range messages {
		counts[strings.TrimSpace(m.Properties.Headers.SpringBatchFormat+" "+m.Properties.Encoding)]++
	}
	return counts
}

type kafka struct {
	bootstrap string
	client    sarama.Client
	admin     sarama.ClusterAdmin
	// read has the next offset of each partition that formats has seen.
	read map[string]int64
}

// newKafka removes the topics and groups of the run when the test ends.
func newKafka(t *testing.T, run string) *kafka {
	k := &kafka{bootstrap: testbroker.Kafka(t), read: map[string]int64{}}
	cfg := sarama.NewConfig()
	cfg.Metadata.AllowAutoTopicCreation = false
	var err error
	k.client, err = sarama.NewClient([]string{k.bootstrap}, cfg)
	testkit.Must(t, err)
	k.admin, err = sarama.NewClusterAdminFromClient(k.client)
	testkit.Must(t, err)
	t.Cleanup(func() {
		for _, topic := range k.topics(t, run) {
			testkit.Must(t, k.admin.DeleteTopic(topic))
		}
		groups, err := k.admin.ListConsumerGroups()
		testkit.Must(t, err)
		for group := range groups {
			if strings.Contains(group, run) {
				_ = k.admin.DeleteConsumerGroup(group) // One that still lists a killed member is left to expire.
			}
		}
		testkit.Must(t, k.admin.Close())
	})
	return k
}

func (k *kafka) address() string { return k.bootstrap }

func (k *kafka) topics(t *testing.T, word string) (topics []string) {
	testkit.Must(t, k.client.RefreshMetadata())
	all, err := k.client.Topics()
	testkit.Must(t, err)
	for _, topic := range all {
		if strings.Contains(topic, word) {
			topics = append(topics, topic)
		}
	}
	return topics
}

func (k *kafka) topology(t *testing.T, word string) (lines []string) {
	for _, topic := range k.topics(t, word) {
		partitions, err := k.client.Partitions(topic)
		testkit.Must(t, err)
		lines = append(lines, fmt.Sprintf("%s has %d partitions", topic, len(partitions)))
	}
	return lines
}

// formats counts the record batches that are new since the last call.
func (k *kafka) formats(t *testing.T, topic string) map[string]int {
	counts := map[string]int{}
	partitions, err := k.client.Partitions(topic)
	testkit.Must(t, err)
	for _, partition := range partitions {
		key := fmt.Sprint(topic, "/", partition)
		request := &sarama.FetchRequest{Version: 10, MaxBytes: 1 << 24, SessionEpoch: -1}
		request.AddBlock(topic, partition, k.read[key], 1<<24, -1)
		leader, err := k.client.Leader(topic, partition)
		testkit.Must(t, err)
		response, err := leader.Fetch(request)
		testkit.Must(t, err)
		for _, records := range response.GetBlock(topic, partition).RecordsSet {
			batch := records.RecordBatch
			k.read[key] = batch.LastOffset() + 1
			if first := batch.Records[0]; len(first.Headers) == 0 && bytes.HasPrefix(first.Value, []byte{0xff}) {
				counts["embedded"]++
			} else {
				counts[batch.Codec.String()]++
			}
		}
	}
	return counts
}

// canonical respells JSON, so that equal values are equal text.
func canonical(text []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return string(text)
	}
	return string(inJava(value).Value)
}
