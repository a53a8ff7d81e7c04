package consume

import (
	"time"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/topology"
)

// watchSilence reports a quorum queue that does not answer a new consumer, until the function that it returns is called.
func (c *consumer) watchSilence() (end func(answered bool)) {
	reported := make(chan struct{})
	timer := time.AfterFunc(topology.AnswerTime, func() {
		defer close(reported)
		if c.quorum {
			c.binder.silent.Store(c.Queue, true)
			c.stall(topology.NoLeader(c.Queue).Error())
		}
	})
	return func(answered bool) {
		if !timer.Stop() {
			<-reported
			c.stall("")
		}
		if answered {
			c.binder.silent.Delete(c.Queue)
		}
	}
}

// checkSuspect keeps a consumer from a queue that is still silent, since after
// a minute the broker would end the connection, which other bindings use.
func (c *consumer) checkSuspect() error {
	if _, suspect := c.binder.silent.Load(c.Queue); !suspect || !c.quorum {
		return nil
	}
	return topology.AdministerOn(c.conn, func(a *topology.Admin) error { return a.CheckLeader(c.Queue) })
}
