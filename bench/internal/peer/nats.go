package peer

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// rawNATS is nats.go's JetStream client.
type rawNATS struct {
	window
	stream  jetstream.JetStream
	subject string
}

func openNATS(j work.Job, t *work.Tally) (work.Client, error) {
	conn, err := nats.Connect(j.Address)
	if err != nil {
		return nil, err
	}
	r := &rawNATS{window: newWindow(j.Window), subject: j.Out}
	r.stream, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*j.Window),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *nats.Msg, *jetstream.PubAck) { r.settle(nil) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { r.settle(err) }))
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	stream, err := r.stream.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: j.In})
	if err != nil || !j.Reads() {
		return r, err
	}
	source, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: j.Group, MaxAckPending: -1})
	if err != nil {
		return nil, err
	}
	_, err = source.Consume(func(m jetstream.Msg) {
		t.Got(t.Decode(m.Data()), m.Headers().Get(work.EventHeader))
		t.Fail(m.Ack())
	}, jetstream.PullMaxMessages(j.Window/2))
	return r, err
}

func (r *rawNATS) Send(o work.Order) error {
	header := nats.Header{keyHeader: {o.Customer}, work.EventHeader: {o.Event()}, "Content-Type": {contentType}}
	err := r.take()
	if err == nil {
		_, err = r.stream.PublishMsgAsync(&nats.Msg{Subject: r.subject, Header: header, Data: o.JSON()})
	}
	return err
}
