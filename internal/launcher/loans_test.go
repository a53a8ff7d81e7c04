package launcher

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

func TestAFrameIsReturnedOnlyWhenAllItsDeliveriesAreSettled(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		const size = 2048
		var lent loans
		var last sdk.Token
		var unsettled []sdk.Token
		frames := map[sdk.Token]wire.Frame{}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				loan := wire.Borrow(size)
				for _, token := range unsettled {
					if &frames[token][0] == &loan.Frame[0] {
						t.Fatalf("the frame of token %d was lent again", token)
					}
				}
				deliveries := make([]sdk.Delivery, rapid.IntRange(1, 4).Draw(t, "deliveries"))
				for i := range deliveries {
					last += sdk.Token(rapid.IntRange(1, 3).Draw(t, "gap"))
					deliveries[i].Token, frames[last], unsettled = last, loan.Frame, append(unsettled, last)
				}
				lent.add(loan, deliveries)
			},
			"settle": func(t *rapid.T) {
				unsettled = rapid.Permutation(unsettled).Draw(t, "order")
				var settlements []sdk.Settlement
				for range rapid.IntRange(0, len(unsettled)).Draw(t, "count") {
					settlements, unsettled = append(settlements, sdk.Settlement{Token: unsettled[0]}), unsettled[1:]
				}
				if lent.settle(settlements); len(lent) > len(unsettled) {
					t.Fatalf("%d frames are held for %d deliveries", len(lent), len(unsettled))
				}
			},
		})
	})
}

func TestSlowDeliveriesHoldFewFrames(t *testing.T) {
	var lent loans
	for token := sdk.Token(1); token < 200; token += 2 {
		lent.add(wire.Borrow(1), []sdk.Delivery{{Token: token}, {Token: token + 1}})
		lent.settle([]sdk.Settlement{{Token: token + 1}})
	}
	if len(lent) != maxStragglers {
		t.Fatalf("%d frames are held", len(lent))
	}
}
