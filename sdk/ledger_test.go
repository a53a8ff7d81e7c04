package sdk_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

func TestLedgerActsLikeAMap(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		var ledger, other sdk.Ledger[int]
		want, tokens := map[sdk.Token]int{}, []sdk.Token{0}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				token := ledger.Add(len(tokens))
				if token <= slices.Max(tokens) {
					t.Fatalf("token %d came after %v", token, tokens)
				}
				want[token] = len(tokens)
				tokens = append(tokens, token, other.Add(0))
			},
			"take": func(t *rapid.T) {
				token := rapid.SampledFrom(tokens).Draw(t, "token")
				value, held := want[token]
				for _, read := range []func(sdk.Token) (int, bool){ledger.Get, ledger.Take} {
					if got, ok := read(token); got != value || ok != held {
						t.Fatalf("got %d, %v; want %d, %v", got, ok, value, held)
					}
				}
				delete(want, token)
			},
			"": func(t *rapid.T) {
				if ledger.Len() != len(want) || !maps.Equal(maps.Collect(ledger.All()), want) {
					t.Fatalf("the ledger does not hold %v", want)
				}
			},
		})
		var order []sdk.Token
		for token := range ledger.All() {
			ledger.Take(token)
			order = append(order, token)
		}
		if !slices.IsSorted(order) || ledger.Len() != 0 {
			t.Fatalf("took %v, and left %d", order, ledger.Len())
		}
	})
}
