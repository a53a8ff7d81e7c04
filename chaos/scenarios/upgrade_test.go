//go:build linux

package scenarios

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/testkit/testbuild"
)

// In these tests the released programs do the storing, and the current ones the opening.

var buildRelease = sync.OnceValues(func() (string, error) {
	ctx, bin := context.Background(), filepath.Join(programs, "release")
	source, err := testbuild.Released(ctx)
	if err != nil {
		return "", err
	}
	return bin, errors.Join(source.Build(ctx, bin, testbuild.Command, testbuild.Plugins),
		source.BuildApplication(ctx, bin, "chaos", "./scenarios/testdata/released"))
})

// release returns the folder of the released programs.
func (f *fixture) release() string {
	f.Helper()
	bin, err := buildRelease()
	if errors.Is(err, testbuild.ErrNoHistory) && !testbroker.InCI() {
		f.Skip(err)
	}
	f.must(err)
	return bin
}

// program prepares a program that finds no plugin but those beside it.
func (f *fixture) program(bin, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(f.Context(), testkit.Patience)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(bin, name), args...)
	cmd.Dir = f.TempDir()
	cmd.Env, cmd.Stderr = []string{"HOME=" + cmd.Dir}, f
	return cmd
}

// command runs the streamhost in bin, and returns what it prints.
func (f *fixture) command(bin, args string, input ...string) string {
	f.Helper()
	all := strings.Fields(args)
	for _, setting := range f.settings {
		all = append(all, "--set", setting)
	}
	cmd := f.program(bin, "streamhost", all...)
	cmd.Stdin = strings.NewReader(strings.Join(input, "\n"))
	output, err := cmd.Output()
	f.must(err)
	return string(output)
}

// consumeWithRelease runs testdata/released until it has settled so many messages.
func (f *fixture) consumeWithRelease(count int) {
	f.Helper()
	f.must(f.program(f.release(), "released", append([]string{strconv.Itoa(count)}, f.settings...)...).Run())
}

// commitMetadata returns what a Kafka group has stored with its offset in its topic's only partition.
func (f *fixture) commitMetadata(group, topic string) string {
	f.Helper()
	admin, err := sarama.NewClusterAdmin([]string{testbroker.Kafka(f)}, sarama.NewConfig())
	f.must(err)
	defer admin.Close()
	offsets, err := admin.ListConsumerGroupOffsets(group, map[string][]int32{topic: {0}})
	f.must(err)
	return offsets.GetBlock(topic, 0).Metadata
}

// consume starts a current member of the group.
func (f *fixture) consume() (*core.Host, *testkit.List[core.Message[[]byte]]) {
	got := new(testkit.List[core.Message[[]byte]])
	return f.start(func(h *core.Host) {
		core.Consume(h, "from-a", func(_ context.Context, m core.Message[[]byte]) error {
			got.Add(m)
			return nil
		})
	}), got
}

// expectPayloads sends one more message, and wants just the given ones before it.
func (f *fixture) expectPayloads(got *testkit.List[core.Message[[]byte]], want ...string) {
	f.Helper()
	testkit.Eventually(f, "the stored messages", func() bool { return got.Len() >= len(want) })
	f.command(programs, "send to-a", "end")
	var payloads []string
	testkit.Eventually(f, "the last message", func() bool {
		payloads = nil
		for _, m := range got.All() {
			payloads = append(payloads, string(m.Payload))
		}
		return slices.Contains(payloads, "end")
	})
	if !slices.Equal(payloads, append(want, "end")) {
		f.Fatalf("got %q, want %q and the end", payloads, want)
	}
}

// storedLine is a message with a header of every type, and those whose stored form has changed.
func storedLine(payload string) string {
	return `{"payload":"` + payload + `","key":"k7","contentType":"text/plain","headers":{"text":"é","small":7,"large":7,"half":0.5,` +
		`"yes":true,"mac":"AP8=","at":"2026-03-04T05:06:07.123456789Z","list":[1,"b"],"map":{"n":1},"id":"mine","timestamp":"then"},` +
		`"headerTypes":{"large":"int64","mac":"base64","at":"time"}}`
}

// expectWhole checks a message that was sent as a storedLine.
func (f *fixture) expectWhole(m core.Message[[]byte]) {
	f.Helper()
	if string(m.Key) != "k7" || m.ContentType != "text/plain" {
		f.Errorf("%s has the key %q and the content type %q", m.Payload, m.Key, m.ContentType)
	}
	headers := m.Headers.Map()
	for name, want := range map[string]any{
		"text": "é", "small": int32(7), "large": int64(7), "half": 0.5, "yes": true, "mac": []byte{0, 255},
		"at": time.Date(2026, 3, 4, 5, 6, 7, 123456789, time.UTC), "list": []any{int32(1), "b"}, "map": map[string]any{"n": int32(1)},
		"id": "mine", "timestamp": "then",
	} {
		if got := headers[name]; fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
			f.Errorf("%s has the header %s = %#v, want %#v", m.Payload, name, got, want)
		}
	}
}

func TestMessagesOfTheReleaseOpen(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		f.channel("a")
		f.command(f.release(), "send to-a --json", storedLine("plain"), `{"payload":null,"key":"k7"}`)
		form := map[string]string{"rabbit": "streamhost.rabbit.default.producer.compress=true", "kafka": "streamhost.default.producer.header-mode=embeddedHeaders"}
		f.command(f.release(), "send to-a --json --set "+form[f.binder], storedLine("packed"))
		if f.binder == "kafka" {
			f.set("streamhost.default.consumer.header-mode=embeddedHeaders")
		}

		_, got := f.consume()
		f.expectPayloads(got, "plain", "", "packed")
		f.expectWhole(got.All()[0])
		f.expectWhole(got.All()[2])
		if null := got.All()[1].Payload; null != nil {
			f.Errorf("the null payload came as %q", null)
		}
	})
}

func TestWhatTheReleaseParkedAndReplayedReachesItsGroup(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		f.channel("a")
		old := f.release()
		f.command(old, "send to-a --json", storedLine("fail-purged"), storedLine("fail-replayed"), storedLine("fail-first"), storedLine("fail-second"))
		f.consumeWithRelease(4)
		f.command(old, "dlq purge from-a --payload purged --yes")
		f.command(old, "dlq replay from-a --payload replayed --yes")

		const listing = "cannot take fail-first\tfail-first\ncannot take fail-second\tfail-second\n"
		if got := f.command(programs, "dlq list from-a"); got != listing {
			f.Fatalf("the list is %q, want %q", got, listing)
		}
		h, got := f.consume()
		testkit.Eventually(f, "the release's replay", func() bool { return got.Len() > 0 })
		f.command(programs, "dlq replay from-a")
		f.expectPayloads(got, "fail-replayed", "fail-first", "fail-second")
		for _, m := range got.All()[:3] {
			f.expectWhole(m)
			if m.Rounds != 1 {
				f.Errorf("%s has made %d rounds, want 1", m.Payload, m.Rounds)
			}
		}
		if left := f.parked(h, "from-a"); len(left) > 0 {
			f.Errorf("%d messages are still parked", len(left))
		}
	})
}

// The release can delay only on RabbitMQ.
func TestMessagesThatTheReleaseDelayedComeOnTime(t *testing.T) {
	on(t, []string{"rabbit"}, func(f *fixture) {
		// This passes through two delay queues.
		const delay = (5120 + 2560) * time.Millisecond
		delayed := func(payload string) string {
			return strings.Replace(storedLine(payload), `"headers":{`, fmt.Sprintf(`"headers":{"amqp_delay":%d,`, delay.Milliseconds()), 1)
		}
		f.channel("a")
		old := f.release()
		_, got := f.consume()
		sent := time.Now()
		f.command(old, "send to-a --json", delayed("old"))
		// The current output must get on with the delay queues that are there.
		f.command(programs, "send to-a --json", delayed("new"))
		testkit.Eventually(f, "a delayed message", func() bool { return got.Len() > 0 })
		if waited := time.Since(sent); waited < delay {
			f.Errorf("it came after %v, want %v", waited, delay)
		}
		f.expectPayloads(got, "old", "new")
		f.expectWhole(got.All()[0])
	})
}

func TestAGroupGoesOnWhereTheReleaseLeftIt(t *testing.T) {
	on(t, brokers, func(f *fixture) {
		name, old := f.channel("a"), f.release()
		f.command(old, "send to-a", "before", "held", "beyond", "held", "last")
		f.consumeWithRelease(3)
		if f.binder == "kafka" && !strings.HasPrefix(f.commitMetadata(name, name), "streamhost1:") {
			f.Fatal("the release has not stored the acks beyond the offset")
		}
		f.command(old, "send to-a", "unread")

		_, got := f.consume()
		f.expectPayloads(got, "held", "held", "unread")
	})
}
