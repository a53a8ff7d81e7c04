package schemaregistry

import (
	"context"
	"os"
	"testing"
	"time"
)

func TestTheCacheIsBoundedAndRefusalsPushOutNoSchema(t *testing.T) {
	loads := map[int]int{}
	c := newCache(func(_ context.Context, id int) (int, error) {
		loads[id]++
		if id < 0 {
			return 0, os.ErrNotExist
		}
		return id, nil
	})
	get := func(id int) {
		if got, err := c.get(t.Context(), id, time.Time{}); (err != nil) != (id < 0) || got != max(id, 0) {
			t.Fatalf("%d: got %d and %v", id, got, err)
		}
	}
	for id := range 2 * maxCached {
		get(0) // which is in use all along
		get(id + 1)
	}
	for id := range 2 * maxCached {
		get(-id - 1)
	}
	get(0)
	get(1)
	if loads[0] != 1 || loads[1] != 2 || c.values.Len() != maxCached || c.refusals.Len() != maxCached {
		t.Errorf("%d loads of the one in use and %d of the oldest; %d values and %d refusals", loads[0], loads[1], c.values.Len(), c.refusals.Len())
	}
}
