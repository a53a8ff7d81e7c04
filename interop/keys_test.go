package interop

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/internal/testkit"
)

// textKey mixes scripts, including those that take two UTF-16 units a character.
func textKey(r *rand.Rand) any {
	blocks := []rune{' ', 'À', 'Α', 'А', 'א', 'ء', 'अ', 'ぁ', '一', '가', '😀', '𠀀'}
	key := make([]rune, 1+r.IntN(24))
	for i := range key {
		key[i] = blocks[r.IntN(len(blocks))] + r.Int32N(80)
	}
	return string(key)
}

// The shifts give numbers of every size and both signs.
func intKey(r *rand.Rand) any  { return int32(r.Uint32()) >> r.IntN(32) }
func longKey(r *rand.Rand) any { return int64(r.Uint64()) >> r.IntN(64) }

func generate(keys []any, count int, kinds ...func(*rand.Rand) any) []any {
	r := rand.New(rand.NewPCG(1, 2))
	for len(keys) < count {
		keys = append(keys, kinds[len(keys)%len(kinds)](r))
	}
	return keys
}

func (s *system) testKeys(t *testing.T, java *process) {
	edges := []any{
		"", "polygenelubricants", "7", int32(-7), int64(-7), int32(math.MinInt32), int64(math.MinInt32),
		int64(math.MinInt64), int64(math.MaxInt64), true, false, 2.5, 1.0, 1e7, 1e-4,
	}
	keys := generate(edges, 10_000, textKey, intKey, longKey)
	s.comparePartitions(t, java, "keys", 7, keys)
	s.comparePartitions(t, java, "oldKeys", 7, keys)
	if s.binder == "kafka" {
		s.comparePartitions(t, java, "textKeys", 3, generate(nil, 10_000, textKey))
		s.comparePartitions(t, java, "longKeys", 3, generate(nil, 1000, longKey))
	}
}

// comparePartitions sends each key from both sides, and sees where the broker has put it.
func (s *system) comparePartitions(t *testing.T, java *process, name string, partitions int, keys []any) {
	var received testkit.List[core.Message[string]]
	host := s.startHost(t, func(h *core.Host) {
		core.Output[any](h, name) // Its partitions exist before the input joins.
		consume(h, name, &received)
	})
	samples := func(sender string) (samples []sample) {
		for i, key := range keys {
			samples = append(samples, sample{fmt.Sprint(sender, i), "text/plain", map[string]any{"key": key}})
		}
		return samples
	}
	sendFromGo(t, host, name, samples("go")...)
	sendFromJava(t, java, name, samples("java")...)

	arrived, used := map[string]core.Metadata{}, map[int]bool{}
	for _, m := range await(t, 2*len(keys), received.All) {
		arrived[m.Payload], used[m.Partition] = m.Metadata, true
	}
	if len(arrived) != 2*len(keys) || len(used) != partitions {
		t.Fatalf("%s: %d messages in %d partitions, want %d in %d", name, len(arrived), len(used), 2*len(keys), partitions)
	}
	for i, key := range keys {
		ours, theirs := arrived[fmt.Sprint("go", i)], arrived[fmt.Sprint("java", i)]
		if ours.Partition != theirs.Partition || !bytes.Equal(ours.Key, theirs.Key) {
			t.Fatalf("%s: %T %#v went to partition %d with message key %x from Go, and to %d with %x from Java",
				name, key, key, ours.Partition, ours.Key, theirs.Partition, theirs.Key)
		}
	}
}
