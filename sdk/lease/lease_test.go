package lease_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/lease"
)

var window = sdk.Limit{Messages: 10, Bytes: 1000}

func TestConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, end := context.WithCancelCause(t.Context())
		inbox, renewals, fetching := sdk.NewInbox[int](window), make(chan []int, 10), true
		var acked []int
		c := lease.NewConsumer(life, inbox, lease.Source[int]{
			Fetch: func(ctx context.Context) error {
				inbox.Put(sdk.Delivery{}, 1)
				inbox.Put(sdk.Delivery{}, 2)
				<-ctx.Done()
				time.Sleep(time.Second)
				fetching = false
				return nil
			},
			Ack:     func(_ context.Context, handles []int) error { acked = handles; return nil },
			Renew:   func(_ context.Context, handles []int) error { renewals <- handles; return nil },
			Ping:    func(context.Context) error { return nil },
			Lease:   time.Minute,
			Unacked: func(context.Context) (int64, error) { return 5, nil },
			Close: func(context.Context) error {
				if fetching {
					return errors.New("closed while fetching")
				}
				return nil
			},
		})
		synctest.Wait()
		got, err := c.Receive(t.Context(), window)
		testkit.Must(t, err)
		_, err = c.Settle(t.Context(), []sdk.Settlement{{Token: got[0].Token, Action: sdk.Ack}})
		testkit.Must(t, err)
		backlog, _ := c.(sdk.Backlogger).Backlog(t.Context())
		if renewed := <-renewals; !slices.Equal(acked, []int{1}) || !slices.Equal(renewed, []int{2}) || backlog != 4 {
			t.Errorf("acked %v, renewed %v, and a backlog of %d", acked, renewed, backlog)
		}
		testkit.Must(t, c.(sdk.Resizer).Resize(t.Context(), 3))
		if room, _ := inbox.Room(t.Context()); room.Messages != 2 {
			t.Errorf("a window of 3 with one message has room for %d", room.Messages)
		}
		lost := errors.New("lost")
		end(lost)
		testkit.WantError(t, c.(sdk.Watcher).Watch(t.Context()), lost)
		testkit.Must(t, c.Close(t.Context()))
	})
}

func TestAwaitTurnReportsOneStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reasons []string
		spec, tries := sdk.ConsumerSpec{Partitioned: true, InstanceIndex: 3, Stalled: func(reason string) { reasons = append(reasons, reason) }}, 0
		testkit.Must(t, lease.AwaitTurn(t.Context(), spec, func() (bool, error) { tries++; return tries == 4, nil }))
		if want := []string{"another member of the group owns partition 3", ""}; tries != 4 || !slices.Equal(reasons, want) {
			t.Errorf("%d tries reported %q", tries, reasons)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		testkit.WantError(t, lease.AwaitTurn(ctx, spec, func() (bool, error) { return false, nil }), context.DeadlineExceeded)
	})
}

func TestRepeats(t *testing.T) {
	inbox := sdk.NewInbox[int](window)
	repeats := lease.NewRepeats(inbox, func(n int) int { return n })
	inbox.Put(sdk.Delivery{}, 1)
	if !repeats.Holds(1, true) || repeats.Holds(2, true) {
		t.Error("only 1 is held")
	}
	inbox.Put(sdk.Delivery{}, 2)
	repeats.Fetched()
	if !repeats.Holds(2, true) {
		t.Error("2 is held by now")
	}
}
