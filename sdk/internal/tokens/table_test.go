package tokens

import (
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
)

func TestATableBehavesAsAMap(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		var table Table[uint64]
		model, last := map[uint64]uint64{}, uint64(0)
		for range rapid.IntRange(0, 500).Draw(t, "steps") {
			if rapid.IntRange(0, 2).Draw(t, "action") == 0 {
				last += rapid.Uint64Range(1, 2).Draw(t, "gap")
				value := table.Add(last)
				if *value != 0 {
					t.Fatalf("a new value starts as %d", *value)
				}
				*value, model[last] = 7*last, 7*last
				continue
			}
			token := last - rapid.Uint64Range(0, min(last, 8)).Draw(t, "age")
			want, held := model[token]
			if got := table.Find(token); held != (got != nil) || held && *got != want {
				t.Fatalf("token %d gives %v; want %d, %t", token, got, want, held)
			}
			table.Remove(token)
			delete(model, token)
		}
		if got := maps.Collect(table.All()); !maps.Equal(got, model) || table.Len() != len(model) {
			t.Fatalf("the table has %v and counts %d; want %v", got, table.Len(), model)
		}
	})
}

func TestAStragglerHoldsNoOtherEntry(t *testing.T) {
	var table Table[int]
	*table.Add(1) = 7
	for token := uint64(2); token < 10000; token++ {
		table.Add(token)
		table.Remove(token)
	}
	if *table.Find(1) != 7 || cap(table.entries) > 16 {
		t.Fatalf("found %d, with room for %d entries", *table.Find(1), cap(table.entries))
	}
}
