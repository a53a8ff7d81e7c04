package peer

import (
	"github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// rawRedis is redigo, which either sends or reads.
type rawRedis struct {
	window
	job     work.Job
	conn    redis.Conn
	entries chan []any
}

func openRedis(j work.Job, t *work.Tally) (work.Client, error) {
	conn, err := redis.DialURL(j.Address)
	if err != nil {
		return nil, err
	}
	r := &rawRedis{newWindow(j.Window), j, conn, make(chan []any, j.Window)}
	if !j.Reads() {
		go r.write()
		go func() {
			for conn.Err() == nil {
				_, err := conn.Receive()
				r.settle(err)
			}
		}()
		return r, nil
	}
	acks, err := redis.DialURL(j.Address)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Do("XGROUP", "CREATE", j.In, j.Group, 0); err != nil {
		return nil, err
	}
	replies := make(chan []any, 1)
	go func() { t.Fail(r.fetch(replies)) }()
	go func() {
		for entries := range replies {
			ids := redis.Args{j.In, j.Group}
			for _, entry := range entries {
				fields := entry.([]any)[1].([]any)
				t.Got(t.Decode(fields[1].([]byte)), string(fields[3].([]byte)))
				ids = append(ids, entry.([]any)[0])
			}
			_, err := acks.Do("XACK", ids...)
			t.Fail(err)
		}
	}()
	return r, nil
}

// write pipelines, and flushes whenever no message is waiting.
func (r *rawRedis) write() {
	for args := range r.entries {
		_ = r.conn.Send("XADD", args...) // Receive reports a broken connection
		if len(r.entries) == 0 {
			_ = r.conn.Flush()
		}
	}
}

// fetch has the next read under way while a reply is handled.
func (r *rawRedis) fetch(replies chan<- []any) error {
	for {
		streams, err := redis.Values(r.conn.Do("XREADGROUP", "GROUP", r.job.Group, "raw", "COUNT", r.job.Window/4, "BLOCK", 0, "STREAMS", r.job.In, ">"))
		if err != nil {
			return err
		}
		replies <- streams[0].([]any)[1].([]any)
	}
}

func (r *rawRedis) Send(o work.Order) error {
	err := r.take()
	if err == nil {
		r.entries <- []any{r.job.Out, "*", "payload", o.JSON(), work.EventHeader, o.Event(), keyHeader, o.Customer, "contentType", contentType}
	}
	return err
}
