package offsets_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk/offsets"
)

// The tracker must agree with a plain set of finished offsets, across restarts
// from its position and a note of any size.
func TestTrackerAgreesWithASet(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		log := rapid.SliceOfNDistinct(rapid.Int64Range(5, 80), 1, 60, rapid.ID).Draw(t, "log")
		slices.Sort(log)
		tracker, read := offsets.New(5, ""), 0
		open, finished := map[int64]bool{}, map[int64]bool{}
		forgotten := map[int64]bool{} // finished, but perhaps left out of a note
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				if read == len(log) {
					t.Skip()
				}
				offset := log[read]
				read++
				switch wanted := tracker.Begin(offset); {
				case !wanted && !finished[offset]:
					t.Fatalf("%d is lost", offset)
				case wanted && finished[offset] && !forgotten[offset]:
					t.Fatalf("%d came back", offset)
				case wanted:
					open[offset], finished[offset], forgotten[offset] = true, false, false
				}
			},
			"finish": func(t *rapid.T) {
				if len(open) == 0 {
					t.Skip()
				}
				offset := rapid.SampledFrom(slices.Sorted(maps.Keys(open))).Draw(t, "offset")
				tracker.Finish(offset)
				delete(open, offset)
				finished[offset] = true
			},
			"rewind": func(t *rapid.T) {
				read = rapid.IntRange(0, read).Draw(t, "index")
				if read < len(log) {
					tracker.Rewind(log[read])
					maps.DeleteFunc(open, func(offset int64, _ bool) bool { return offset >= log[read] })
				}
			},
			"truncate": func(t *rapid.T) {
				end := rapid.Int64Range(5, 81).Draw(t, "end")
				kept, _ := slices.BinarySearch(log, end)
				if lost := read > kept; !tracker.Truncate(end) && lost {
					t.Fatalf("nothing was forgotten from %d on", end)
				}
				log, read = log[:kept], min(read, kept)
				for offset := end; offset <= 80; offset += rapid.Int64Range(1, 9).Draw(t, "gap") {
					log = append(log, offset)
				}
				for _, set := range []map[int64]bool{open, finished} {
					maps.DeleteFunc(set, func(offset int64, _ bool) bool { return offset >= end })
				}
			},
			"restart": func(t *rapid.T) {
				limit := rapid.SampledFrom([]int{0, 16, 20, 4096, 4096}).Draw(t, "limit")
				note, complete := tracker.Clone().Note(limit)
				if len(note) > limit || strings.Contains(note, " ") || limit == 4096 && !complete {
					t.Fatalf("Note(%d) = %q, %v", limit, note, complete)
				}
				if !complete {
					maps.Copy(forgotten, finished)
				}
				tracker = offsets.New(tracker.Position(), note)
				read, _ = slices.BinarySearch(log, tracker.Position())
				clear(open)
			},
			"": func(t *rapid.T) {
				for _, offset := range log {
					if offset < tracker.Position() && !finished[offset] {
						t.Fatalf("position %d has passed %d", tracker.Position(), offset)
					}
				}
				if len(open) > 0 && tracker.Position() != slices.Min(slices.Collect(maps.Keys(open))) {
					t.Fatalf("position %d is not the first of %v", tracker.Position(), open)
				}
				if len(open) == 0 && read > 0 && tracker.Position() <= log[read-1] {
					t.Fatalf("position %d lags, with all finished through %d", tracker.Position(), log[read-1])
				}
			},
		})
	})
}

func TestOneHeldRecordKeepsTheNoteSmall(t *testing.T) {
	tracker := offsets.New(0, "")
	tracker.Begin(0)
	for offset := int64(2); offset < 200_000; offset += 2 {
		tracker.Begin(offset)
		tracker.Finish(offset)
	}
	tracker.Skip(200_000)
	if note, complete := tracker.Note(32); !complete || tracker.Position() != 0 {
		t.Fatalf("position %d, note %q, complete %v", tracker.Position(), note, complete)
	}
	if tracker.Finish(0); tracker.Position() != 200_000 {
		t.Fatalf("position %d", tracker.Position())
	}
}

func TestNoteOfAnotherPositionIsIgnored(t *testing.T) {
	tracker := offsets.New(10, "")
	tracker.Begin(10)
	tracker.Skip(20)
	note, _ := tracker.Note(100)
	if moved := offsets.New(3, note); !moved.Begin(3) || !moved.Begin(4) || !moved.Begin(11) {
		t.Fatal("a note for position 10 hid records after position 3")
	}
}

func FuzzNote(f *testing.F) {
	f.Add(int64(10), "streamhost1:CgEJ")
	f.Add(int64(0), "streamhost1:AP___________wEB")
	f.Add(int64(7), "someone else's")
	f.Fuzz(func(t *testing.T, position int64, note string) {
		position &= 1<<62 - 1
		tracker := offsets.New(position, note)
		if !tracker.Begin(position) || tracker.Position() != position {
			t.Fatalf("the note %q hid the record at the position", note)
		}
		again, _ := tracker.Note(1 << 20)
		if third, _ := offsets.New(position, again).Note(1 << 20); third != again {
			t.Fatalf("%q became %q", again, third)
		}
	})
}
