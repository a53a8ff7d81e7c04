package work_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/core/internal/work"
	"github.com/streamhost/streamhost/internal/testkit"
)

type result struct{ output, destination, key, payload string }

func unitOf(origins ...work.Origin) *work.Unit {
	var units []*work.Unit
	for _, origin := range origins {
		units = append(units, begin(&input{origin: origin}))
	}
	if len(units) == 1 {
		return units[0]
	}
	return work.Join(context.Background(), units)
}

func idsOf(u *work.Unit, results []result) (ids []string) {
	for _, r := range results {
		ids = append(ids, u.ResultID(r.output, r.destination, []byte(r.key), []byte(r.payload)))
	}
	return ids
}

// The few short words make runs that differ only in where one field ends and the next begins.
func TestResultsShareAnIDOnlyIfTheyAreTheSameResultOfTheSameInputs(t *testing.T) {
	word := rapid.SampledFrom([]string{"a", "aa", "\x01a"})
	text := rapid.SampledFrom([]string{"", "a", "aa"})
	origins := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) work.Origin {
		return work.Origin{ID: word.Draw(t, "id"), Destination: word.Draw(t, "source"), Group: word.Draw(t, "group")}
	}), 1, 3)
	results := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) result {
		return result{word.Draw(t, "output"), word.Draw(t, "destination"), text.Draw(t, "key"), text.Draw(t, "payload")}
	}), 1, 40)
	meanings, ids := map[string]string{}, map[string]string{}
	testkit.Property(t, func(t *rapid.T) {
		from, made := origins.Draw(t, "inputs"), results.Draw(t, "results")
		ordinals := map[result]int{}
		for i, id := range idsOf(unitOf(from...), made) {
			meaning := fmt.Sprintf("%q %q %d", from, made[i], ordinals[made[i]])
			ordinals[made[i]]++
			if other, known := meanings[id]; id == "" || known && other != meaning {
				t.Fatalf("%q stands for %s and for %s", id, meaning, other)
			}
			if other, known := ids[meaning]; known && other != id {
				t.Fatalf("%s has the ids %s and %s", meaning, id, other)
			}
			meanings[id], ids[meaning] = meaning, id
		}
		again := idsOf(unitOf(from...), rapid.Permutation(made).Draw(t, "order"))
		if first := idsOf(unitOf(from...), made); !slices.Equal(slices.Sorted(slices.Values(first)), slices.Sorted(slices.Values(again))) {
			t.Fatalf("the same results in another order have the ids %v, not %v", again, first)
		}
	})
}

func TestUnitsThatStandForOneInputCountTogether(t *testing.T) {
	root, same := unitOf(work.Origin{ID: "1", Group: "g"}), []result{{payload: "x"}}
	first, second := idsOf(work.Join(root, []*work.Unit{root}), same), idsOf(work.Join(root, []*work.Unit{root}), same)
	if first[0] == second[0] {
		t.Fatalf("both have the id %s", first[0])
	}
}

func TestInDoubtNoIDIsDerived(t *testing.T) {
	known := work.Origin{ID: "1", Group: "g"}
	for _, u := range []*work.Unit{nil, unitOf(work.Origin{Group: "g"}), unitOf(work.Origin{ID: "1"}), unitOf(known, work.Origin{Group: "g"})} {
		if id := idsOf(u, []result{{}})[0]; id != "" {
			t.Errorf("got %q", id)
		}
	}
}

func TestDerivedIDsStayAsTheyAreBetweenReleases(t *testing.T) {
	from := work.Origin{ID: "1", Destination: "in", Group: "g"}
	got := slices.Concat(idsOf(unitOf(from), []result{{"o", "out", "k", "p"}}), idsOf(unitOf(from, from), []result{{"o", "out", "k", "p"}}))
	if want := []string{"a041f89dfe3ba8a13f5d1dc341113b33", "7e1998b936b70a2f7ecd9f129bd44dd5"}; !slices.Equal(got, want) {
		t.Fatalf("got %#v, want %q", got, want)
	}
}
