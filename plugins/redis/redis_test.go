package redis_test

import (
	"fmt"
	"strings"
	"testing"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbinder"
	"github.com/streamhost/streamhost/plugins/redis"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/sdktest"
)

const stream = "streamhost:destination:d:"

func TestOptionTables(t *testing.T) {
	sdktest.CheckOptionTables(t, redis.Plugin.Spec, "../../docs/reference/redis-options.md")
}

func TestLeasesAndLogins(t *testing.T) {
	t.Parallel()
	testbinder.Leased{Plugin: redis.Plugin, Start: testbroker.PrivateValkey, LeaseOption: "lease"}.Test(t)
}

// start returns a binder that trims at once, and a way to run commands as other software would.
func start(t *testing.T, config ...string) (*testbinder.Client, func(string, ...any) any) {
	t.Parallel()
	server := testbroker.PrivateValkey(t, testbroker.Options{Config: config})
	conn, err := redigo.DialURL(server.Addr())
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	client := testbinder.Open(t, redis.Plugin, sdk.Options{"url": server.Addr(), "lease": "4s", "retention": "0"})
	return client, func(command string, args ...any) any {
		t.Helper()
		reply, err := conn.Do(command, args...)
		testkit.Must(t, err)
		return reply
	}
}

func TestTrimmingKeepsWhatAnyGroupNeeds(t *testing.T) {
	client, do := start(t)
	awaitLength := func(partition string, want int64) {
		t.Helper()
		testkit.Eventually(t, fmt.Sprint("a length of ", want), func() bool { return do("XLEN", stream+partition) == want })
	}
	client.Send(sdk.ProducerSpec{RequiredGroups: []string{"absent"}}, "a")
	busy := client.Join(sdk.ConsumerSpec{Group: "busy"}, 10)
	busy.Ack(busy.Expect("a")...)
	client.Send(sdk.ProducerSpec{Partitioned: true, PartitionCount: 2}, "b") // a partition that neither group has known
	busy.Ack(busy.Expect("b")...)

	// The removal of this dead group shows that a trim has run.
	do("XGROUP", "CREATE", stream+"1", "streamhost:member:dead", "$")
	testkit.Eventually(t, "a trim", func() bool { return len(do("XINFO", "GROUPS", stream+"1").([]any)) == 2 })
	absent := client.Join(sdk.ConsumerSpec{Group: "absent"}, 10)
	got := absent.Expect("a", "b")
	absent.Ack(got[1])
	awaitLength("1", 0)
	awaitLength("0", 1)
	absent.Ack(got[0])
	awaitLength("0", 0)
}

func TestOnlyAllowUnroutableTrimsAStreamWithoutGroups(t *testing.T) {
	client, do := start(t)
	do("XADD", stream+"0", "1-1", "payload", "old")
	client.Join(sdk.ConsumerSpec{}, 1)
	do("XGROUP", "CREATE", stream+"0", "streamhost:member:dead", "$")
	testkit.Eventually(t, "a trim", func() bool { return len(do("XINFO", "GROUPS", stream+"0").([]any)) == 1 })
	if length := do("XLEN", stream+"0"); length != int64(1) {
		t.Fatalf("an anonymous consumer has left %d messages", length)
	}
	client.Send(sdk.ProducerSpec{AllowUnroutable: true}, "new")
	client.Join(sdk.ConsumerSpec{Group: "g"}, 1).Expect("new")
}

func TestAFullServerKeepsOrderAndCanBeDrained(t *testing.T) {
	client, do := start(t)
	client.Send(sdk.ProducerSpec{}, "a")
	do("CONFIG", "SET", "maxmemory", 1)
	testkit.WantError(t, client.Try(sdk.ProducerSpec{}, sdk.Message{Payload: []byte("lost")})[0], nil, "OOM")
	member := client.Join(sdk.ConsumerSpec{Group: "g"}, 10)
	member.Ack(member.Expect("a")...)
	testkit.Eventually(t, "a trim", func() bool { return do("XLEN", stream+"0") == int64(0) })
}

func TestServersThatWouldLoseMessagesAreRefused(t *testing.T) {
	client, do := start(t)
	send := func() error { return client.Try(sdk.ProducerSpec{}, sdk.Message{})[0] }
	do("ACL", "SETUSER", "default", "reset")
	testkit.WantError(t, send(), sdk.ErrInvalid, "user default")
	do("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
	testkit.WantError(t, send(), sdk.ErrInvalid, "noeviction")
}

func TestAMessagePastTheServersLimitHarmsNoOther(t *testing.T) {
	client, _ := start(t, "proto-max-bulk-len 1mb")
	outcomes := client.Try(sdk.ProducerSpec{}, sdk.Message{Payload: make([]byte, 1<<20+1)}, sdk.Message{Payload: []byte("a")})
	testkit.WantError(t, outcomes[0], sdk.ErrTooLarge, "proto-max-bulk-len")
	client.Join(sdk.ConsumerSpec{Group: "g"}, 1).Expect("a")
}

func TestEntriesOfOtherSoftware(t *testing.T) {
	client, do := start(t)
	do("XADD", stream+"0", "5-1", "payload", "a", "tenant", "acme")
	do("XADD", stream+"0", "5-2", "payload", "b", "streamhost", "\xff")
	got := client.Join(sdk.ConsumerSpec{Group: "g"}, 2).Expect("a", "b")
	if got[0].Headers.Text("tenant") != "acme" || got[0].BrokerID != stream+"0/5-1" || got[0].Fault != "" || got[1].Fault == "" {
		t.Errorf("got %+v", got)
	}
}

func TestTheLoginOfTheManualIsEnough(t *testing.T) {
	t.Parallel()
	const rules = "~streamhost:* &streamhost:* +@stream +@hash +@string +@keyspace +@pubsub +@transaction +@scripting +@connection +time +info +acl|dryrun +config|get"
	server := testbroker.PrivateValkey(t, testbroker.Options{Config: []string{"user app on >secret " + rules}})
	url := strings.Replace(server.Addr(), testbroker.User+":"+testbroker.Password, "app:secret", 1) + "/3"
	client := testbinder.Open(t, redis.Plugin, sdk.Options{"url": url})
	client.Send(sdk.ProducerSpec{AllowUnroutable: true}, "a")
	for _, last := range []bool{false, true} {
		member := client.Join(sdk.ConsumerSpec{Group: "g", Partitioned: true, InstanceCount: 1}, 1)
		if got := member.Expect("a"); last {
			member.Ack(got...)
		}
		testkit.Must(t, member.Close(t.Context()))
	}
}
