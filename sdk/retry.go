package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// RetryHeader holds a [Retry], on a message that comes back to its group after a delay. It counts only
// on the group's return path, and a binder that parks leaves it out of a parked or replayed copy.
const RetryHeader = "streamhost_retry"

// Retry is what a retried message says of its failures, and of its first delivery. Its JSON is a stored format.
type Retry struct {
	Group string `json:"group"`
	// Count is 1 when the message comes back for the first time.
	Count int    `json:"count"`
	Error string `json:"error"`

	// These are as in [Delivery].
	Source    string    `json:"source"`
	Partition int       `json:"partition"`
	Offset    int64     `json:"offset,omitzero"`
	Route     string    `json:"route,omitzero"`
	Time      time.Time `json:"time,omitzero"`
	Rounds    int       `json:"rounds,omitzero"`
	// Routing has its [Spec.RoutingHeaders], packed, so that the broker does not obey them again.
	Routing []byte `json:"routing,omitzero"`
}

// ReadRetry decodes the [RetryHeader]. Its error wraps [ErrRefused].
func ReadRetry(headers Headers) (r Retry, _ error) {
	err := json.Unmarshal([]byte(headers.Text(RetryHeader)), &r)
	if err == nil {
		_, err = UnpackHeaders(string(r.Routing))
	}
	if err == nil && (r.Group == "" || r.Source == "" || r.Count < 1 || r.Rounds < 0) {
		err = errors.New("it needs a group, a source and a count from 1")
	}
	if err != nil {
		return Retry{}, fmt.Errorf("%w: the header %s is corrupt: %w", ErrRefused, RetryHeader, err)
	}
	return r, nil
}

// RetryKeeper is a [Binder] whose broker holds back a group's retries, under [Capabilities.Delay].
type RetryKeeper interface {
	// Retries counts those that wait and, if now is set, ends their wait. Later ones wait as usual.
	Retries(ctx context.Context, spec ConsumerSpec, now bool) (int64, error)
}
