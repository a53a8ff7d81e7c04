// Package offsets tracks which records of a log's partition are finished, for
// binders whose broker keeps one position for each group.
//
// Records finish in any order, but the position may pass only those that are
// finished with all before them. What is finished beyond it can be stored
// beside the position as a note, so that it is not delivered again.
package offsets

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"sort"
	"strings"
)

const notePrefix = "streamhost1:"

// span is the offsets from start up to, but not including, end.
type span struct{ start, end int64 }

// Tracker follows one partition. Its memory grows with the number of unfinished
// records, not of finished ones. It is not safe for concurrent use.
type Tracker struct {
	position int64
	read     int64  // everything below has been begun or skipped
	finished []span // above position, in order, and never touching
}

// New returns a tracker that starts at a stored position. The note is what
// [Tracker.Note] returned with that position; any other text is ignored.
func New(position int64, note string) *Tracker {
	return &Tracker{position: position, read: position, finished: readNote(position, note)}
}

// Begin records that the log holds a record at offset, and reports whether it
// is still to be handled. Calls come in the log's order, and the offsets that
// they pass over count as finished, since a log can have gaps.
func (t *Tracker) Begin(offset int64) bool {
	if offset < t.read {
		return false
	}
	t.Skip(offset)
	t.read = offset + 1
	if offset < t.position {
		return false
	}
	i := t.after(offset)
	return i == len(t.finished) || t.finished[i].start > offset
}

// Skip records that the log holds nothing to handle from the last record that
// was begun up to, but not including, offset.
func (t *Tracker) Skip(offset int64) {
	if offset > t.read {
		t.add(span{t.read, offset})
		t.read = offset
	}
}

// Finish records that a record which was begun needs no further delivery.
func (t *Tracker) Finish(offset int64) { t.add(span{offset, offset + 1}) }

// Rewind takes back [Tracker.Begin] for the records from offset on, none of which has been handled since.
func (t *Tracker) Rewind(offset int64) { t.read = min(t.read, offset) }

// Truncate forgets everything from offset on, because the log now holds other
// records there, and reports whether there was anything to forget. Records that
// were begun there must not be finished any more.
func (t *Tracker) Truncate(offset int64) bool {
	kept := t.after(offset)
	known := t.read > offset || t.position > offset || kept < len(t.finished)
	if kept < len(t.finished) && t.finished[kept].start < offset {
		t.finished[kept].end = offset
		kept++
	}
	t.position, t.read, t.finished = min(t.position, offset), min(t.read, offset), t.finished[:kept]
	return known
}

// Position is the offset to store: the first that is not known to be finished.
func (t *Tracker) Position() int64 { return t.position }

// Clone returns a tracker with the same state.
func (t *Tracker) Clone() *Tracker {
	return &Tracker{position: t.position, read: t.read, finished: slices.Clone(t.finished)}
}

// after returns the index of the first span that ends after offset.
func (t *Tracker) after(offset int64) int {
	return sort.Search(len(t.finished), func(i int) bool { return t.finished[i].end > offset })
}

func (t *Tracker) add(s span) {
	if s.end <= t.position {
		return
	}
	first := t.after(s.start - 1)
	last := first
	for ; last < len(t.finished) && t.finished[last].start <= s.end; last++ {
		s = span{min(s.start, t.finished[last].start), max(s.end, t.finished[last].end)}
	}
	if s.start <= t.position {
		t.position, t.finished = s.end, t.finished[last:]
		return
	}
	t.finished = slices.Replace(t.finished, first, last, s)
}

// Note describes what is finished beyond the position, in at most limit bytes
// of ASCII without spaces, and reports whether all of it fitted. What is left
// out is delivered again after [New]. The note is empty if it has nothing to say.
//
// It is "streamhost1:" and the unpadded base64url of unsigned varints: the
// position, then the lengths of alternate unfinished and finished runs.
func (t *Tracker) Note(limit int) (note string, complete bool) {
	room := base64.RawURLEncoding.DecodedLen(max(0, limit-len(notePrefix)))
	packed := binary.AppendUvarint(nil, uint64(t.position))
	at, count := t.position, 0
	for _, s := range t.finished {
		longer := binary.AppendUvarint(binary.AppendUvarint(packed, uint64(s.start-at)), uint64(s.end-s.start))
		if len(longer) > room {
			break
		}
		packed, at = longer, s.end
		count++
	}
	if count > 0 {
		note = notePrefix + base64.RawURLEncoding.EncodeToString(packed)
	}
	return note, count == len(t.finished)
}

func readNote(position int64, note string) []span {
	text, ours := strings.CutPrefix(note, notePrefix)
	packed, err := base64.RawURLEncoding.DecodeString(text)
	stored, size := binary.Uvarint(packed)
	if !ours || err != nil || size <= 0 || position < 0 || stored != uint64(position) {
		return nil
	}
	var finished []span
	at := position
	for packed = packed[size:]; len(packed) > 0; {
		var edges [2]int64
		for i := range edges {
			length, size := binary.Uvarint(packed)
			if size <= 0 || length == 0 || length > uint64(math.MaxInt64-at) {
				return nil
			}
			at += int64(length)
			edges[i], packed = at, packed[size:]
		}
		finished = append(finished, span{edges[0], edges[1]})
	}
	return finished
}
