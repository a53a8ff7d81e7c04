package rabbit_test

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
)

// retries are messages that wait in one queue, and a binder that reaches them over a slow network.
type retries struct {
	*fixture
	proxy *faultproxy.Proxy
	far   sdk.Binder
}

const retryCount = 600 // three runs

func waitingRetries(t *testing.T) *retries {
	f := shared(t)
	f.consumer(nil).close()
	spec := f.producerSpec(nil)
	spec.ReturnTo = group
	messages := texts(numbers(retryCount)...)
	header := must(json.Marshal(sdk.Retry{Group: group, Source: f.name, Count: 1}))(f)
	for i := range messages {
		messages[i].Delay, messages[i].Headers = 10*time.Millisecond<<16, f.headers(map[string]any{sdk.RetryHeader: header})
	}
	f.bindProducer(spec).send(messages...)

	address := must(url.Parse(testbroker.Rabbit(t)))(f)
	proxy := must(faultproxy.Listen("", address.Host))(f)
	t.Cleanup(proxy.Close)
	proxy.Impair(faultproxy.Fault{Latency: 50 * time.Millisecond})
	address.Host = proxy.Addr()
	r := &retries{f, proxy, openBinder(t, sdk.Options{"addresses": address.String()})}
	testkit.Eventually(t, "they all wait", func() bool { return must(r.ask(f.ctx, f.binder, false))(f) == retryCount })
	return r
}

func (r *retries) ask(ctx context.Context, binder sdk.Binder, now bool) (int64, error) {
	return binder.(sdk.RetryKeeper).Retries(ctx, r.consumerSpec(nil), now)
}

// start returns once the far binder's first copies have reached the broker, and so before it has their confirms.
func (r *retries) start(ctx context.Context) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := r.ask(ctx, r.far, true)
		ended <- err
	}()
	for r.count(r.queue) == 0 && len(ended) == 0 {
		check(r, r.ctx.Err())
	}
	return ended
}

// finish moves the rest, and returns all that has come home.
func (r *retries) finish() (payloads []string) {
	testkit.Eventually(r, "none waits", func() bool {
		count, err := r.ask(r.ctx, r.binder, true)
		return count == 0 && err == nil && r.count(r.queue) >= retryCount
	})
	count := r.count(r.queue)
	in := r.consumer(nil)
	for range count {
		got := in.take(1)
		payloads = append(payloads, string(got[0].Payload))
		in.settle(sdk.Ack, got...)
	}
	return payloads
}

func TestGivingUpOnRetryNowRepeatsNothing(t *testing.T) {
	r := waitingRetries(t)
	ctx, cancel := context.WithCancel(r.ctx)
	ended := r.start(ctx)
	cancel()
	testkit.WantError(t, <-ended, context.Canceled)
	got := r.finish()
	wantEqual(t, len(got), retryCount)
	wantEqual(t, got, numbers(retryCount))
}

func TestRetryNowRunsOnceAtATime(t *testing.T) {
	r := waitingRetries(t)
	ended := r.start(r.ctx)
	r.proxy.Impair(faultproxy.Fault{Hold: true})
	if _, err := r.ask(r.ctx, r.binder, true); err == nil {
		t.Error("a second move ran beside the first")
	}
	r.proxy.Impair(faultproxy.Fault{})
	check(t, <-ended)
	wantEqual(t, r.finish(), numbers(retryCount))
}

func TestRetryNowLosesNothingWithItsConnection(t *testing.T) {
	r := waitingRetries(t)
	ended := r.start(r.ctx)
	r.proxy.Cut()
	if <-ended == nil {
		t.Error("the loss was not reported")
	}
	testkit.Eventually(t, "what was held waits again", func() bool { return int(must(r.ask(r.ctx, r.binder, false))(t))+r.count(r.queue) >= retryCount })
	wantEqual(t, slices.Compact(slices.Sorted(slices.Values(r.finish()))), slices.Sorted(slices.Values(numbers(retryCount))))
}
