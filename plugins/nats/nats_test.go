package nats_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbinder"
	"github.com/streamhost/streamhost/plugins/nats"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

func TestOptionTables(t *testing.T) {
	sdktest.CheckOptionTables(t, nats.Plugin.Spec, "../../docs/reference/nats-options.md")
}

func TestLeasesAndLogins(t *testing.T) {
	t.Parallel()
	testbinder.Leased{Plugin: nats.Plugin, Start: testbroker.PrivateNATS, LeaseOption: "ack-wait"}.Test(t)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start returns a binder whose stream an operator has made, and a plain client.
func start(t *testing.T, config jetstream.StreamConfig) (*testbinder.Client, jetstream.JetStream) {
	t.Parallel()
	server := testbroker.PrivateNATS(t, testbroker.Options{})
	js := must(jetstream.New(must(natsgo.Connect(server.Addr()))))
	t.Cleanup(js.Conn().Close)
	config.Name, config.Subjects = "d", []string{"streamhost.d.*"}
	must(js.CreateStream(t.Context(), config))
	return testbinder.Open(t, nats.Plugin, sdk.Options{"url": server.Addr()}), js
}

func TestAStreamOfTheReleaseOpens(t *testing.T) {
	client, js := start(t, jetstream.StreamConfig{AllowAtomicPublish: true})
	headers, text := must(sdk.NewHeaders(map[string]any{"n": 1})), base64.StdEncoding.EncodeToString
	must(js.PublishMsg(t.Context(), &natsgo.Msg{Subject: "streamhost.d.0", Data: []byte("old"), Header: natsgo.Header{
		"Streamhost-Key": {text([]byte("k"))}, "Streamhost-Content-Type": {""}, "Streamhost-Headers": {text([]byte(headers.Packed()))},
	}}))
	client.Send(sdk.ProducerSpec{}, "new")
	if got := client.Join(sdk.ConsumerSpec{Group: "g"}, 2).Expect("old", "new")[0]; string(got.Key) != "k" || got.Headers != headers {
		t.Errorf("got %+v", got)
	}
	must(client.BindProducer(t.Context(), sdk.ProducerSpec{Destination: "My orders.eu_~%"})).Close(t.Context())
	must(js.Stream(t.Context(), "My+orders%2Eeu_~%25"))
}

func TestMessagesOfOtherSoftware(t *testing.T) {
	client, js := start(t, jetstream.StreamConfig{})
	for _, header := range []natsgo.Header{{"Tenant": {"acme"}, "Content-Type": {"text/csv"}}, {"Streamhost-Key": {"!"}}} {
		must(js.PublishMsg(t.Context(), &natsgo.Msg{Subject: "streamhost.d.0", Data: []byte("a"), Header: header}))
	}
	got := client.Join(sdk.ConsumerSpec{Group: "g"}, 2).Expect("a", "a")
	if got[0].Headers.Text("Tenant") != "acme" || got[0].ContentType != "text/csv" || got[0].BrokerID == got[1].BrokerID || got[1].Fault == "" {
		t.Errorf("got %+v", got)
	}
	testkit.WantError(t, client.Try(sdk.ProducerSpec{}, sdk.Message{})[0], sdk.ErrInvalid, "allow_batched")
}

func TestAFullStreamStoresNothingBehindWhatItRejects(t *testing.T) {
	client, js := start(t, jetstream.StreamConfig{AllowBatchPublish: true, MaxBytes: 1000, Discard: jetstream.DiscardNew})
	small, large := sdk.Message{Payload: []byte("a")}, sdk.Message{Payload: make([]byte, 990)}
	outcomes := client.Try(sdk.ProducerSpec{}, small, large, small)
	testkit.Must(t, outcomes[0])
	testkit.WantError(t, outcomes[1], nil, "maximum bytes")
	testkit.WantError(t, outcomes[2], nil)
	if stored := must(js.Stream(t.Context(), "d")).CachedInfo().State.Msgs; stored != 1 {
		t.Errorf("the stream has %d messages", stored)
	}
}

func TestEveryShapeOfMessageFitsUpToOneSize(t *testing.T) {
	client, _ := start(t, jetstream.StreamConfig{AllowBatchPublish: true, MaxMsgSize: 200_160})
	member := client.Join(sdk.ConsumerSpec{Group: "g"}, 1)
	for _, keySize := range []int{0, 1, 3, 49_000, 49_100, 100_000, 200_000} {
		for _, size := range []int{keySize, 200_000} {
			sent := sdk.Message{Key: make([]byte, keySize), Payload: make([]byte, size-keySize)}
			testkit.Must(t, client.Try(sdk.ProducerSpec{}, sent)[0])
			got := member.Next()
			if !slices.Equal(got.Key, sent.Key) || !slices.Equal(got.Payload, sent.Payload) {
				t.Errorf("of %d bytes, %d in the key, came %d and %d", size, keySize, got.Size(), len(got.Key))
			}
			member.Ack(got)
		}
	}
	testkit.WantError(t, client.Try(sdk.ProducerSpec{}, sdk.Message{Payload: make([]byte, 200_001)})[0], sdk.ErrTooLarge)
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	operator, system, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	id := func(pair nkeys.KeyPair) string { return must(pair.PublicKey()) }
	claims := jwt.NewAccountClaims(id(account))
	claims.Limits.DiskStorage = jwt.NoLimit
	server := testbroker.PrivateNATS(t, testbroker.Options{Config: []string{
		"operator: " + must(jwt.NewOperatorClaims(id(operator)).Encode(operator)), "system_account: " + id(system), "resolver: MEMORY",
		fmt.Sprintf("resolver_preload { %s: %q, %s: %q }",
			id(system), must(jwt.NewAccountClaims(id(system)).Encode(operator)), id(account), must(claims.Encode(operator))),
	}})
	path := filepath.Join(t.TempDir(), "user.creds")
	send := func(issuer nkeys.KeyPair) error {
		if issuer != nil {
			text := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(id(user)).Encode(issuer)), must(user.Seed())))
			testkit.Must(t, os.WriteFile(path, text, 0o600))
		}
		_, address, _ := strings.Cut(server.Addr(), "@")
		return testbinder.Open(t, nats.Plugin, sdk.Options{"url": "nats://" + address, "credentials": path}).Try(sdk.ProducerSpec{}, sdk.Message{})[0]
	}
	testkit.WantError(t, send(nil), sdk.ErrInvalid, "user.creds")
	testkit.WantError(t, send(must(nkeys.CreateAccount())), sdk.ErrInvalid)
	testkit.Must(t, send(account))
}

func TestAHeldMessageWhoseLeaseRanOutIsNotDeliveredTwice(t *testing.T) {
	client, js := start(t, jetstream.StreamConfig{AllowBatchPublish: true})
	client.Send(sdk.ProducerSpec{}, "a")
	member := client.Join(sdk.ConsumerSpec{Group: "g"}, 2)
	first := member.Expect("a")
	must(js.Conn().Request("$JS.ACK.d.g.1.1.1.0.0", []byte("-NAK"), testkit.Patience)) // as its expiry would
	client.Send(sdk.ProducerSpec{}, "b")
	member.Ack(append(first, member.Expect("b")...)...)
	if info := must(js.Consumer(t.Context(), "d", "g")).CachedInfo(); info.Delivered.Consumer != 3 || info.NumAckPending != 0 {
		t.Errorf("%d deliveries left %d messages pending", info.Delivered.Consumer, info.NumAckPending)
	}
}

func TestAServerThatRunsOutOfStorageConfirmsWhatItStored(t *testing.T) {
	t.Parallel()
	server := testbroker.PrivateNATS(t, testbroker.Options{Config: []string{fmt.Sprintf("jetstream { store_dir: %q, max_file_store: 20000 }", t.TempDir())}})
	client := testbinder.Open(t, nats.Plugin, sdk.Options{"url": server.Addr()})
	outcomes := client.Try(sdk.ProducerSpec{}, slices.Repeat([]sdk.Message{{Payload: make([]byte, 1000)}}, 100)...)
	confirmed := slices.IndexFunc(outcomes, func(err error) bool { return err != nil })
	js := must(jetstream.New(must(natsgo.Connect(server.Addr()))))
	defer js.Conn().Close()
	if stored := must(js.Stream(t.Context(), "d")).CachedInfo().State.Msgs; stored == 0 || int(stored) != confirmed {
		t.Errorf("%d messages are stored, and %d confirmed", stored, confirmed)
	}
}

func TestAMemberGoesOnAfterAllItsLeasesRanOut(t *testing.T) {
	const held = 6000
	client, js := start(t, jetstream.StreamConfig{AllowBatchPublish: true})
	payloads := slices.Repeat([]string{"a"}, held)
	client.Send(sdk.ProducerSpec{}, payloads...)
	member := client.Join(sdk.ConsumerSpec{Group: "g"}, held+1)
	member.Expect(payloads...)
	for sequence := 1; sequence <= held; sequence++ {
		testkit.Must(t, js.Conn().Publish(fmt.Sprintf("$JS.ACK.d.g.1.%d.%[1]d.0.0", sequence), []byte("-NAK")))
	}
	must(js.Conn().Request("$JS.ACK.d.g.1.1.1.0.0", []byte("+WPI"), testkit.Patience))
	client.Send(sdk.ProducerSpec{}, "b")
	member.Expect("b")
}

func TestRepliesAreNotKeptForEver(t *testing.T) {
	client, js := start(t, jetstream.StreamConfig{})
	for destination, ages := range map[string]bool{"d.replies": true, "shared": false} {
		spec := sdk.ConsumerSpec{Destination: destination, Replies: true, Window: sdk.Limit{Messages: 1, Bytes: 1}}
		testkit.Must(t, must(client.BindConsumer(t.Context(), spec)).Close(t.Context()))
		if age := must(js.Stream(t.Context(), strings.ReplaceAll(destination, ".", "%2E"))).CachedInfo().Config.MaxAge; (age > 0) != ages {
			t.Errorf("%s keeps messages for %v", destination, age)
		}
	}
}
