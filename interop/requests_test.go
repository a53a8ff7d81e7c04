package interop

import (
	"context"
	"fmt"
	"testing"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// testRequests has each side ask the other.
func (s *system) testRequests(t *testing.T, java *process) {
	styles := []string{"direct", "temporary"}
	if k, ok := s.broker.(*kafka); ok {
		styles = []string{"topic", "partition"}
		testkit.Must(t, k.admin.CreateTopic(s.run+"-java-replies", &sarama.TopicDetail{NumPartitions: 8, ReplicationFactor: 1}, false))
	}
	var asker *core.Asker[string, string]
	s.startHost(t, func(host *core.Host) {
		asker = core.Ask[string, string](host, "toJava")
		core.Answer(host, "toGo", func(_ context.Context, m core.Message[string]) (string, error) { return "Go answers " + m.Payload, nil })
	})
	for i, style := range styles {
		java.do(t, command{Op: "ask", Style: style, Question: style})
		if got := java.awaitAcked(t, "ask", i+1)[i].Payload.content(); got != "Go answers "+style {
			t.Errorf("asking in the style %s, Java got %q", style, got)
		}
	}
	replies := make(chan error)
	for i := range 20 {
		go func() {
			question := fmt.Sprint("number ", i)
			got, err := asker.Ask(bounded(t), question)
			if err == nil && got != "Java answers "+question {
				err = fmt.Errorf("to %q Java said %q", question, got)
			}
			replies <- err
		}()
	}
	for range 20 {
		if err := <-replies; err != nil {
			t.Error(err)
		}
	}
}
