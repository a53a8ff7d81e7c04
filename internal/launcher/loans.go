package launcher

import (
	"slices"
	"sort"
	"sync"

	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// loans gives each frame's memory back once all of its deliveries are settled,
// which spares the application's garbage collector. A frame that is forgotten
// instead is left to that collector.
type loans []loan

type loan struct {
	frame       wire.Loan
	first, last sdk.Token
	unsettled   int
}

// maxStragglers is how many frames can wait for a slow delivery once a later one is being settled.
// The window's bytes do not count such a frame's settled deliveries.
const maxStragglers = 4

func (l *loans) add(frame wire.Loan, deliveries []sdk.Delivery) {
	*l = append(*l, loan{frame, deliveries[0].Token, deliveries[len(deliveries)-1].Token, len(deliveries)})
}

// settle takes settlements that the binder has accepted, so each token comes once.
func (l *loans) settle(settlements []sdk.Settlement) {
	all, at, reached := *l, 0, -1
	for i := range settlements {
		token := settlements[i].Token
		if at >= len(all) || token < all[at].first || token > all[at].last {
			at = sort.Search(len(all), func(i int) bool { return all[i].last >= token })
			if at == len(all) || token < all[at].first {
				continue
			}
		}
		if all[at].unsettled--; all[at].unsettled == 0 {
			all[at].frame.Return()
		}
		reached = max(reached, at)
	}
	overtaken := slices.DeleteFunc(all[:reached+1], func(each loan) bool { return each.unsettled <= 0 })
	kept := copy(all, overtaken[max(0, len(overtaken)-maxStragglers):])
	*l = slices.Delete(all, kept, reached+1)
}

// lists holds empty lists of deliveries, each entry of which is as large as a usual payload.
var lists sync.Pool

func emptyList(capacity int) []sdk.Delivery {
	if list, ok := lists.Get().(*[]sdk.Delivery); ok {
		return slices.Grow(*list, capacity)
	}
	return make([]sdk.Delivery, 0, capacity)
}

func recycle(list []sdk.Delivery) {
	if len(list) > 0 {
		clear(list)
		lists.Put(new(list[:0]))
	}
}
