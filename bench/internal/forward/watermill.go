package forward

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	wforwarder "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/streamhost/streamhost/bench/internal/peer"
	"github.com/streamhost/streamhost/bench/internal/work"
)

// tables is how many forwarders share the keys, since each sends one message at a time.
const tables = 20

// millOutbox is Watermill's SQL forwarder, with large batches, a short poll and no JSON column.
type millOutbox struct {
	topic      string
	tables     [tables]message.Publisher
	forwarders [tables]*wforwarder.Forwarder
}

func openWatermill(j work.Job, pool *pgxpool.Pool) (forwarder, error) {
	m, log := &millOutbox{topic: j.Out}, watermill.NopLogger{}
	if j.Broker == work.Rabbit {
		j.Callers = tables // a channel for each
	}
	broker, err := peer.WatermillPublisher(j)
	if err != nil {
		return nil, err
	}
	db := wsql.BeginnerFromPgx(pool)
	schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000, GeneratePayloadType: func(string) string { return "BYTEA" }}
	for i := range tables {
		topic := fmt.Sprint("outbox", i)
		subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
			SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 10 * time.Millisecond, InitializeSchema: true,
		}, log)
		if err == nil {
			err = subscriber.SubscribeInitialize(topic)
		}
		if err != nil {
			return nil, err
		}
		table, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: schema}, log)
		if err != nil {
			return nil, err
		}
		m.tables[i] = wforwarder.NewPublisher(table, wforwarder.PublisherConfig{ForwarderTopic: topic})
		if m.forwarders[i], err = wforwarder.NewForwarder(subscriber, broker, log, wforwarder.Config{ForwarderTopic: topic}); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (m *millOutbox) store(_ context.Context, orders []work.Order) error {
	shares := map[int][]*message.Message{}
	for _, o := range orders {
		table := o.ID % work.Customers % tables
		shares[table] = append(shares[table], peer.WatermillMessage(o))
	}
	for table, share := range shares {
		if err := m.tables[table].Publish(m.topic, share...); err != nil {
			return err
		}
	}
	return nil
}

func (m *millOutbox) start() error {
	for _, f := range m.forwarders {
		go f.Run(context.Background()) //nolint:errcheck // the harness sees that nothing comes
	}
	return nil
}

// close leaves the forwarders to end with the process.
func (m *millOutbox) close() error { return nil }
