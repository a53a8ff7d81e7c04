package mutants

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/conformance"
	"github.com/streamhost/streamhost/sdk"
)

// mutant is the reference binder with one flaw. Each function replaces or
// follows a step of the reference, mostly with the broker's lock held.
type mutant struct {
	name string
	// aimedAt lists the cases that must catch it, separated by spaces.
	aimedAt string
	// log makes the broker a log instead of a queue.
	log bool
	// leases makes it a queue that declares every waiver, and small limits.
	leases bool
	// heartbeat is how long a half-open connection goes unnoticed.
	heartbeat time.Duration

	// deafIn names a call that waits for the broker without heeding its context.
	deafIn string

	spec func(*sdk.Spec)
	// enforced changes the limits that the binder keeps to, and not those that it declares.
	enforced func(*sdk.Spec)
	opened   func(sdk.Config, error) error
	// roundTrip is the wait for the broker within a Bind, Ping, Settle or Producer.Close. No lock is held.
	roundTrip   func(context.Context, *refBinder) error
	ping        func(*refBinder) error
	remove      func(*refBroker, string) error
	closeBinder func(*refBinder) error
	killed      func(*refBinder)
	restarted   func(*refBroker)

	producerSpec  func(*sdk.ProducerSpec)
	producerBound func(context.Context, *refProducer) error
	send, store   func(*refProducer, *sdk.Batch)
	sending       func(context.Context, *sdk.Batch)
	alter         func(*refProducer, *sdk.Message)
	closeProducer func(context.Context, *refProducer)
	loseProducer  func(*refProducer)

	consumerSpec  func(*sdk.ConsumerSpec, *refBinder)
	consumerBound func(context.Context, *refConsumer) error
	eligible      func(*refConsumer, *refRecord) bool
	receive       func(context.Context, *refConsumer, sdk.Limit) ([]sdk.Delivery, error)
	deliver       func(*refConsumer, *sdk.Delivery)
	settleAll     func(context.Context, *refConsumer, []sdk.Settlement) ([]sdk.Failure, error)
	stale         func(*refConsumer, sdk.Settlement) error
	// act replaces what one action does.
	action   sdk.Action
	act      func(*refConsumer, *refRecord, sdk.Settlement)
	transact func(*refTransaction) error
	// hopeful reports a transaction as committed when its answer is lost.
	hopeful bool
	backlog func(*refConsumer) int64
	resized func(*refConsumer)
	watch   func(context.Context) error
	// ranked picks the members that a roster counts.
	ranked func(asking, other *refRoster) bool
	// lag follows Lag, and located changes the time of Locate.
	lag     func(*refTopic, sdk.ConsumerSpec, []sdk.Position, error) ([]sdk.Position, error)
	located func(time.Time) time.Time
	seek    func(*refSeek) error
	// closingConsumer comes first in Close, which ends there if it fails.
	closingConsumer func(context.Context) error
	closeConsumer   func(*refConsumer)
	loseConsumer    func(*refConsumer)
}

// judge runs the suite on a mutant in virtual time, where waiting costs nothing.
func judge(t *testing.T, m mutant, adjust ...func(*conformance.Target)) (report *conformance.Report) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		broker := newRefBroker(m)
		target := broker.target()
		for _, each := range adjust {
			each(&target)
		}
		var err error
		if report, err = conformance.Run(t.Context(), target); err != nil {
			t.Fatal(err)
		}
	})
	return report
}

func idsWith(report *conformance.Report, status conformance.Status) (ids []string) {
	for _, result := range report.Cases {
		if result.Status == status {
			ids = append(ids, result.ID)
		}
	}
	return ids
}
