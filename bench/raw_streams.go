package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"sync"

	redigo "github.com/gomodule/redigo/redis"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamhost/streamhost/internal/testbroker"
)

// rawFetch is how many messages the NATS and Redis clients read ahead, as many as a host does.
const rawFetch = 2048

// provideServer starts a server for one run, with the job's destination as the binder would make it.
func provideServer(j *job, made *closers) error {
	start := testbroker.StartValkey
	if j.Broker == nats {
		start = testbroker.StartNATS
	}
	server, err := start(context.Background(), testbroker.Options{})
	if err != nil {
		return err
	}
	made.add(server.Stop)
	j.URL = server.Addr()
	if j.Broker == redis {
		conn, err := made.dialRedis(j.URL)
		if err == nil {
			_, err = conn.Do("XGROUP", "CREATE", redisStream(j.In), j.Group, 0, "MKSTREAM")
		}
		return err
	}
	js, err := made.dialNATS(j.URL)
	if err == nil {
		config := jetstream.StreamConfig{Name: j.In, Subjects: []string{"streamhost." + j.In + ".*"}, AllowBatchPublish: true}
		_, err = js.CreateStream(context.Background(), config)
	}
	return err
}

func (c *closers) dialNATS(url string, options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	conn, err := natsgo.Connect(url)
	if err != nil {
		return nil, err
	}
	c.add(func() error { conn.Close(); return nil })
	return jetstream.New(conn, options...)
}

func (r *raw) natsOutput() error {
	js, err := r.dialNATS(r.job.URL, jetstream.WithPublishAsyncMaxPending(2*kafkaWindow),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *natsgo.Msg, *jetstream.PubAck) { r.settle(nil) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *natsgo.Msg, err error) { r.settle(err) }))
	subject, header := "streamhost."+r.job.Out+".0", natsgo.Header{}
	for name, value := range headers(r.job.Headers) {
		header.Set(name, value)
	}
	r.publish = func(body []byte) error {
		_, err := js.PublishMsgAsync(&natsgo.Msg{Subject: subject, Header: header, Data: body})
		return err
	}
	return err
}

func (r *raw) natsInput() error {
	js, err := r.dialNATS(r.job.URL)
	if err != nil {
		return err
	}
	source, err := js.CreateOrUpdateConsumer(context.Background(), r.job.In, jetstream.ConsumerConfig{Durable: r.job.Group, MaxAckPending: -1})
	if err != nil {
		return err
	}
	consuming, err := source.Consume(func(msg jetstream.Msg) {
		header := msg.Headers().Get(firstHeader) == firstValue
		if !header { // it is reading back what streamhost has sent
			packed, _ := base64.StdEncoding.DecodeString(msg.Headers().Get("Streamhost-Headers"))
			header = bytes.Contains(packed, []byte(firstValue))
		}
		r.tally.got(msg.Data(), header)
		_ = msg.Ack() // a lost ack shows as a duplicate
	}, jetstream.PullMaxMessages(rawFetch))
	if err == nil {
		r.add(func() error { consuming.Stop(); return nil })
	}
	return err
}

func redisStream(destination string) string { return "streamhost:destination:" + destination + ":0" }

func (c *closers) dialRedis(url string) (redigo.Conn, error) {
	conn, err := redigo.DialURL(url)
	if err == nil {
		c.add(conn.Close)
	}
	return conn, err
}

// redisOutput pipelines, and flushes whenever no message is waiting.
func (r *raw) redisOutput() error {
	conn, err := r.dialRedis(r.job.URL)
	if err != nil {
		return err
	}
	bodies := make(chan []byte, kafkaWindow)
	r.add(func() error { close(bodies); return nil })
	r.publish = func(body []byte) error { bodies <- body; return nil }
	go func() {
		args := redigo.Args{redisStream(r.job.Out), "*", "payload", nil}.AddFlat(headers(r.job.Headers))
		for args[3] = range bodies {
			_ = conn.Send("XADD", args...) // Receive reports a broken connection
			if len(bodies) == 0 {
				_ = conn.Flush()
			}
		}
	}()
	go func() {
		for conn.Err() == nil {
			_, err := conn.Receive()
			r.settle(err)
		}
	}()
	return nil
}

// redisInput has the next read under way while it handles a reply, and acks each reply at once.
func (r *raw) redisInput() error {
	conn, err := redigo.DialURL(r.job.URL)
	if err != nil {
		return err
	}
	stream, replies := redisStream(r.job.In), make(chan []any, 1)
	var workers sync.WaitGroup
	acks, err := r.dialRedis(r.job.URL)
	r.add(func() error { defer workers.Wait(); return conn.Close() })
	if err != nil {
		return err
	}
	workers.Go(func() {
		defer close(replies)
		for {
			streams, err := redigo.Values(conn.Do("XREADGROUP", "GROUP", r.job.Group, "raw", "COUNT", rawFetch/2, "BLOCK", 0, "STREAMS", stream, ">"))
			if err != nil {
				return // closed, or the tally misses messages
			}
			replies <- streams[0].([]any)[1].([]any)
		}
	})
	workers.Go(func() {
		for entries := range replies {
			ids := redigo.Args{stream, r.job.Group}
			for _, entry := range entries {
				fields := entry.([]any)[1].([]any)
				var body []byte
				header := false
				for i := 0; i < len(fields); i += 2 {
					if value := fields[i+1].([]byte); string(fields[i].([]byte)) == "payload" {
						body = value
					} else {
						header = header || bytes.Contains(value, []byte(firstValue))
					}
				}
				r.tally.got(body, header)
				ids = append(ids, entry.([]any)[0])
			}
			_, err := acks.Do("XACK", ids...)
			r.tally.fail(err)
		}
	})
	return nil
}
