package parking

import (
	"context"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// returnPath is the plain subscription that a group's messages come back through.
// It takes none of the input's options, which could skip messages or name the input's own queue.
func returnPath(input sdk.ConsumerSpec) sdk.ConsumerSpec {
	path := input
	path.Destination, path.Group = input.Destination+"."+input.Group+".return", input.Group+".return"
	path.MemberID += ".return" // under the input's own, a binder could replace its consumer
	path.Returned, path.HeaderMode, path.NativeDecoding, path.Options = false, sdk.NativeHeaders, false, nil
	return path
}

// returnedHeaders are those of a parked message's copy on the return path.
func returnedHeaders(parked *sdk.Delivery) sdk.Headers {
	var added sdk.HeaderBuilder
	_ = added.Add(roundsHeader, parked.Rounds+1) // an int is always a valid header
	if parked.Source != "" {
		added.AddText(destinationHeader, parked.Source)
	}
	return originalHeaders(parked).Without(func(name string) bool { return name == sdk.RetryHeader }).With(added.Headers())
}

// originalHeaders leaves out what a binder that parks may have added, by Spring's convention.
func originalHeaders(parked *sdk.Delivery) sdk.Headers {
	if _, added := parked.Headers.Get(reasonHeader); !added {
		return parked.Headers
	}
	return parked.Headers.Without(func(name string) bool {
		return strings.HasPrefix(name, "x-original-") || strings.HasPrefix(name, "x-exception-") || name == parkedByHeader
	})
}

// restoreReturned makes a message from the return path look as it did.
func restoreReturned(d *sdk.Delivery) {
	takeRounds(d)
	d.Source = d.Headers.Text(destinationHeader)
	d.Headers = d.Headers.Without(func(name string) bool { return name == destinationHeader })
}

// takeRounds moves the count of rounds from the headers to its field, unless the binder has.
func takeRounds(d *sdk.Delivery) {
	rounds, _ := d.Headers.Int(roundsHeader)
	d.Rounds = max(d.Rounds, int(rounds))
	d.Headers = d.Headers.Without(func(name string) bool { return name == roundsHeader || name == sdk.ReplayHeader })
}

// idle is the return path of an anonymous input, which has none.
type idle struct{}

func (idle) Receive(ctx context.Context, _ sdk.Limit) ([]sdk.Delivery, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (idle) Settle(context.Context, []sdk.Settlement) ([]sdk.Failure, error) { return nil, nil }

func (idle) Backlog(context.Context) (int64, error) { return 0, nil }

func (idle) Close(context.Context) error { return nil }
