package peer

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/bench/internal/work"
)

const (
	// ackEvery is how many messages the raw client acks at once.
	ackEvery = 128
	// keyHeader carries the key where the broker has no field for one.
	keyHeader = "key"
)

// DialRabbit connects to a job's broker.
func DialRabbit(j work.Job) (*amqp.Connection, error) {
	secure, err := j.TLS()
	if err != nil {
		return nil, err
	}
	return amqp.DialTLS(j.Address, secure)
}

// rawAMQP is amqp091-go, with a connection for each direction.
type rawAMQP struct {
	window
	job     work.Job
	in, out *amqp.Channel
}

func openAMQP(j work.Job, t *work.Tally) (work.Client, error) {
	r := &rawAMQP{window: newWindow(j.Window), job: j}
	for _, ch := range []**amqp.Channel{&r.in, &r.out} {
		conn, err := DialRabbit(j)
		if err != nil {
			return nil, err
		}
		if *ch, err = conn.Channel(); err != nil {
			return nil, err
		}
	}
	go r.confirm(r.out.NotifyPublish(make(chan amqp.Confirmation, j.Window)))
	if err := errors.Join(r.out.Confirm(false), r.in.Qos(j.Window, 0, false)); err != nil || !j.Reads() {
		return r, err
	}
	deliveries, err := r.in.Consume(j.Queue(j.In), "", false, false, false, false, nil)
	go func() {
		for d := range deliveries {
			event, _ := d.Headers[work.EventHeader].(string)
			handle(&j, r, t, d.Body, event)
			if j.Mode != work.Process && d.DeliveryTag%ackEvery == 0 {
				t.Fail(d.Ack(true))
			}
		}
	}()
	return r, err
}

// confirm also acks for a processor, whose n-th send is the result of its n-th delivery.
func (r *rawAMQP) confirm(confirms <-chan amqp.Confirmation) {
	for c := range confirms {
		var err error
		if !c.Ack {
			err = errors.New("RabbitMQ refused a message")
		} else if r.job.Mode == work.Process && c.DeliveryTag%ackEvery == 0 {
			err = r.in.Ack(c.DeliveryTag, true)
		}
		r.settle(err)
	}
	r.settle(amqp.ErrClosed)
}

func (r *rawAMQP) Send(o work.Order) error {
	message := amqp.Publishing{
		DeliveryMode: amqp.Persistent, ContentType: contentType, Body: o.JSON(),
		Headers: amqp.Table{keyHeader: o.Customer, work.EventHeader: o.Event()},
	}
	if err := r.take(); err != nil {
		return err
	}
	return r.out.Publish(r.job.Out, r.job.Out, true, false, message)
}
