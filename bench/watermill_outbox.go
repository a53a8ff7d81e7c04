package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	wforwarder "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

// millOutbox is Watermill's SQL forwarder, with large batches, a short poll and no JSON column.
// A forwarder sends one message at a time, so the job's callers each get a table with a share of the keys.
type millOutbox struct {
	closers
	job        job
	tables     []message.Publisher
	forwarders []*wforwarder.Forwarder
}

func openForwarder(j job, pool *pgxpool.Pool) (forwarder, error) {
	m, log := &millOutbox{job: j}, watermill.NopLogger{}
	newPublisher, _ := (&mill{job: j}).constructors()
	broker, err := newPublisher()
	if err != nil {
		return nil, err
	}
	m.add(broker.Close)
	db := wsql.BeginnerFromPgx(pool)
	schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000, GeneratePayloadType: func(string) string { return "BYTEA" }}
	for i := range max(1, j.Callers) {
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
		f, err := wforwarder.NewForwarder(subscriber, broker, log, wforwarder.Config{ForwarderTopic: topic})
		if err != nil {
			return nil, err
		}
		m.tables, m.forwarders = append(m.tables, wforwarder.NewPublisher(table, wforwarder.PublisherConfig{ForwarderTopic: topic})), append(m.forwarders, f)
	}
	return m, nil
}

func (m *millOutbox) store(_ context.Context, from, to int) error {
	bodies, shares := payloads{template: template(m.job.Size), perSlab: to - from}, make([][]*message.Message, len(m.tables))
	for n := from; n < to; n++ {
		msg, table := message.NewMessage(watermill.NewUUID(), bodies.next(n)), n%m.job.Keys%len(shares)
		maps.Copy(msg.Metadata, headers(m.job.Headers))
		shares[table] = append(shares[table], msg)
	}
	for i, share := range shares {
		if len(share) == 0 {
			continue
		}
		if err := m.tables[i].Publish(m.job.Out, share...); err != nil {
			return err
		}
	}
	return nil
}

func (m *millOutbox) start() error {
	for _, f := range m.forwarders {
		m.add(f.Close)
		go f.Run(context.Background()) //nolint:errcheck // the tally misses what it does not send
	}
	return nil
}
