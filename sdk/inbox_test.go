package sdk_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

func filledInbox(window sdk.Limit, sizes ...int) *sdk.Inbox[int] {
	inbox := sdk.NewInbox[int](window)
	for i, size := range sizes {
		inbox.Put(sdk.Delivery{Message: sdk.Message{Payload: make([]byte, size)}}, i)
	}
	return inbox
}

func TestInboxKeepsToTheLimit(t *testing.T) {
	inbox := filledInbox(sdk.Limit{}, 1, 2, 3, 40, 5, 6)
	for _, step := range []struct {
		limit sdk.Limit
		sizes []int
	}{
		{sdk.Limit{Messages: 2, Bytes: 99}, []int{1, 2}},
		{sdk.Limit{Messages: 9, Bytes: 4}, []int{3, 40}},
		{sdk.Limit{Messages: 9, Bytes: 99}, []int{5, 6}},
	} {
		got, err := inbox.Receive(t.Context(), step.limit)
		if err != nil || !slices.EqualFunc(got, step.sizes, func(d sdk.Delivery, size int) bool { return d.Size() == size }) {
			t.Fatalf("within %v: got %v, %v; want sizes %v", step.limit, got, err, step.sizes)
		}
	}
}

func TestInboxSettlesEachLiveTokenOnce(t *testing.T) {
	inbox := filledInbox(sdk.Limit{}, 1, 1, 1)
	got, _ := inbox.Receive(t.Context(), sdk.Limit{Messages: 2, Bytes: 9})
	refused := errors.New("refused")
	settlements := []sdk.Settlement{{Token: got[0].Token}, {Token: got[0].Token}, {Token: got[1].Token}}
	failures := inbox.SettleEach(settlements, func(handle int, _ sdk.Settlement) error {
		return map[int]error{1: refused}[handle]
	})
	if want := []sdk.Failure{{Token: got[0].Token, Err: sdk.ErrStale}, {Token: got[1].Token, Err: refused}}; !slices.Equal(failures, want) {
		t.Errorf("failures %v, want %v", failures, want)
	}
	if left := inbox.Unsettled(); !slices.Equal(left, []int{1, 2}) {
		t.Errorf("unsettled %v, want 1 and 2", left)
	}
}

func TestInboxRoomWaitsForASettlement(t *testing.T) {
	for _, window := range []sdk.Limit{{Messages: 2, Bytes: 99}, {Messages: 9, Bytes: 20}} {
		synctest.Test(t, func(t *testing.T) {
			inbox := filledInbox(window, 10, 10)
			got, _ := inbox.Receive(t.Context(), sdk.Limit{Messages: 1, Bytes: 1})
			start := time.Now()
			time.AfterFunc(time.Second, func() {
				inbox.SettleEach([]sdk.Settlement{{Token: got[0].Token}}, func(int, sdk.Settlement) error { return nil })
			})
			room, err := inbox.Room(t.Context())
			if want := (sdk.Limit{Messages: window.Messages - 1, Bytes: window.Bytes - 10}); room != want || err != nil || time.Since(start) != time.Second {
				t.Errorf("room %v, %v after %v; want %v after the settlement", room, err, time.Since(start), want)
			}
		})
	}
}

func TestInboxReceiveWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox, limit, lost := filledInbox(sdk.Limit{}), sdk.Limit{Messages: 1, Bytes: 1}, errors.New("lost")
		time.AfterFunc(2*time.Second, func() { inbox.Put(sdk.Delivery{}, 0) })
		time.AfterFunc(3*time.Second, func() { inbox.Fail(lost) })
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := inbox.Receive(brief, limit); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("when the context ended: %v", err)
		}
		if got, err := inbox.Receive(t.Context(), limit); len(got) != 1 || err != nil {
			t.Errorf("after Put: %v, %v", got, err)
		}
		if _, err := inbox.Receive(t.Context(), limit); !errors.Is(err, lost) {
			t.Errorf("after Fail: %v", err)
		}
	})
}
