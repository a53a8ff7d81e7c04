package everybinder

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
)

// publishToQueue writes to a RabbitMQ group's return path, which no output can.
func publishToQueue(t *testing.T, queue, body string, headers map[string]any) {
	t.Helper()
	publish(t, queue, amqp.Publishing{Body: []byte(body), Headers: headers})
}

func publishWithID(t *testing.T, queue, id string) {
	t.Helper()
	publish(t, queue, amqp.Publishing{Body: []byte(`"same"`), MessageId: id})
}

func publish(t *testing.T, queue string, m amqp.Publishing) {
	t.Helper()
	conn, err := amqp.Dial(testbroker.Address(t, "rabbit"))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	testkit.Must(t, err)
	testkit.Must(t, channel.PublishWithContext(t.Context(), "", queue, false, false, m))
}
