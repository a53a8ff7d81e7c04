package sdk_test

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/envelope"
	"github.com/streamhost/streamhost/sdk/names"
	"github.com/streamhost/streamhost/sdk/serial"
)

func TestAMessageAsBytesIsTheProtocolsAndComesBackWhole(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		bytes := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOf(rapid.Byte()))
		m := sdk.Message{
			Payload: bytes.Draw(t, "payload"), Key: bytes.Draw(t, "key"), ContentType: rapid.String().Draw(t, "type"),
			Route: rapid.String().Draw(t, "route"), Headers: headersOf(t, headerValues(1).Draw(t, "headers")), Partition: sdk.NoPartition,
		}
		data := envelope.Append(nil, &m)
		got, err := envelope.Parse(data)
		if err != nil || !reflect.DeepEqual(got, m) || len(data) > m.Size()+envelope.Overhead {
			t.Fatalf("%d bytes gave %#v, %v", len(data), got, err)
		}
		want, _ := proto.Marshal(&pb.Message{Payload: m.Payload, Key: m.Key, ContentType: []byte(m.ContentType), Route: []byte(m.Route), Headers: []byte(m.Headers.Packed())})
		if !slices.Equal(data, want) {
			t.Fatalf("got %x, want %x", data, want)
		}
		if _, err := envelope.Parse(append(data, 0x0a, 5, 'x')); err == nil {
			t.Fatal("a message that was cut short was read")
		}
	})
}

func TestEscapedNamesAreAllowedAndDistinct(t *testing.T) {
	rule, allowed := names.Rule{Punctuation: "-_", Mark: '_', IgnoresCase: true, MaxBytes: 40}, regexp.MustCompile(`^[\w-]{0,40}$`)
	testkit.Property(t, func(t *rapid.T) {
		prefix, seen := strings.Repeat("x", rapid.IntRange(0, 45).Draw(t, "prefix")), map[string]bool{}
		for _, name := range rapid.SliceOfDistinct(rapid.StringMatching(`(_|\.|2E|2e|a|A|é|-){0,3}`), rapid.ID).Draw(t, "names") {
			escaped := rule.Escape(prefix + name)
			if !allowed.MatchString(escaped) || seen[strings.ToLower(escaped)] {
				t.Fatalf("%q became %q", name, escaped)
			}
			seen[strings.ToLower(escaped)] = true
		}
	})
	for name, want := range map[string]string{"Or-d.e_r": "_4Fr-d_2Ee_5Fr", strings.Repeat("a", 41): "aaaaaa__c0f8bd4dbc2b0c03107c1c37913f2a75"} {
		if got := rule.Escape(name); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
}

func TestSettleBatchAcksTogetherAndReleasesInPlace(t *testing.T) {
	inbox := filledInbox(sdk.Limit{Messages: 5, Bytes: 100}, 0, 1, 2, 3, 4)
	got, _ := inbox.Receive(t.Context(), sdk.Limit{Messages: 4, Bytes: 100})
	var calls [][]int
	failures, err := inbox.SettleBatch([]sdk.Settlement{
		{Token: got[3].Token, Action: sdk.Release}, {Token: got[2].Token, Action: sdk.Ack}, {Token: got[1].Token, Action: sdk.Release},
		{Token: got[0].Token, Action: sdk.Ack}, {Token: got[1].Token, Action: sdk.Ack},
	}, func(acked []int) error { calls = append(calls, acked); return nil })
	if err != nil || !reflect.DeepEqual(calls, [][]int{{2, 0}}) || !slices.Equal(failures, []sdk.Failure{{Token: got[1].Token, Err: sdk.ErrStale}}) {
		t.Fatal(calls, failures, err)
	}
	room, _ := inbox.Room(t.Context())
	got, _ = inbox.Receive(t.Context(), sdk.Limit{Messages: 5, Bytes: 100})
	if room.Messages != 2 || len(got) != 3 || got[0].Size() != 1 || got[1].Size() != 3 || !got[1].Redelivered || got[2].Redelivered {
		t.Fatal(room, got)
	}
}

func TestRenewGoesOnUntilItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox, start, lost := filledInbox(sdk.Limit{Messages: 5, Bytes: 100}, 1, 1), time.Now(), errors.New("lost")
		_, _ = inbox.Receive(t.Context(), sdk.Limit{Messages: 1, Bytes: 100})
		var renewed []int
		inbox.Renew(t.Context(), time.Minute, func(_ context.Context, handles []int) error {
			renewed = append(renewed, handles...)
			if time.Since(start) == 45*time.Second {
				return lost
			}
			return nil
		})
		if err := inbox.Watch(t.Context()); !errors.Is(err, lost) || !slices.Equal(renewed, []int{0, 1, 0, 1, 0, 1}) {
			t.Fatal(renewed, err)
		}
	})
}

func TestASerialProducerGathersAndStopsAtTheFirstLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes []int
		lost, outcomes := errors.New("lost"), map[string][]error{}
		p := serial.NewProducer(serial.Store{
			Check: (&sdk.Limits{MessageBytes: 1}).CheckMessage,
			Write: func(_ context.Context, messages []*sdk.Message) (int, error) {
				writes = append(writes, len(messages))
				time.Sleep(time.Second)
				return 1, lost
			},
			Close: func() error { return nil },
		})
		send := func(payload string) error {
			defer synctest.Wait()
			return p.Send(t.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte(payload)}}, func(got []error) { outcomes[payload] = got }))
		}
		testkit.Must(t, errors.Join(send("a"), send("b"), send("large"), send("c")))
		time.Sleep(1500 * time.Millisecond)
		testkit.Must(t, send("d"))
		time.Sleep(time.Minute)
		testkit.WantError(t, send("e"), lost)
		testkit.Must(t, p.Close(t.Context()))
		if !slices.Equal(writes, []int{1, 2}) || outcomes["a"] != nil || outcomes["b"] != nil || !errors.Is(outcomes["large"][0], sdk.ErrTooLarge) ||
			!errors.Is(outcomes["c"][0], lost) || !errors.Is(outcomes["d"][0], lost) {
			t.Fatal(writes, outcomes)
		}
	})
}

func TestASerialProducerGivesARefusalToOneMessage(t *testing.T) {
	p := serial.NewProducer(serial.Store{
		Check: func(*sdk.Message) error { return nil },
		Write: func(context.Context, []*sdk.Message) (int, error) { return 1, sdk.ErrTooLarge },
		Close: func() error { return nil },
	})
	defer p.Close(t.Context())
	outcomes := append(sdk.SendAndWait(t.Context(), make([]sdk.Message, 3), p.Send), sdk.SendAndWait(t.Context(), make([]sdk.Message, 1), p.Send)...)
	for i, err := range outcomes {
		if (err == nil) != (i == 0) || errors.Is(err, sdk.ErrRefused) != (i == 1) {
			t.Errorf("message %d: %v", i, err)
		}
	}
}
