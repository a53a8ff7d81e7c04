package core_test

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/core/streamtest"
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

type order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer,omitempty"`
}

// smallMessage is the size of one that holds a digit, with its id.
var smallMessage = func() int {
	m := sdk.Message{Payload: []byte("1"), ContentType: "application/json"}
	m.SetID(strings.Repeat("0", 32))
	return m.Size()
}()

var errBoom = errors.New("boom")

// load reads keys below streamhost, with memory as the default binder.
func load(t testing.TB, pairs ...string) *config.Config {
	t.Helper()
	all := []string{"streamhost.default-binder=memory"}
	for _, pair := range pairs {
		if !strings.HasPrefix(pair, "spring.") {
			pair = "streamhost." + pair
		}
		all = append(all, pair)
	}
	cfg, err := config.Load(config.NoSearch(), config.Environ(nil), config.Set(all...))
	must(t, err)
	return cfg
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func mentions(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that mentions %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("%q does not mention %q", err, part)
		}
	}
}

func payloads[T any](messages []core.Message[T]) (all []T) {
	for _, m := range messages {
		all = append(all, m.Payload)
	}
	return all
}

func parkedFor(t testing.TB, app *streamtest.App, input, reason string) {
	t.Helper()
	if parked := app.Parked(input); len(parked) != 1 || !strings.Contains(parked[0].Reason, reason) {
		t.Fatalf("parked %v, want one message because of %q", parked, reason)
	}
}

// seen collects values from any goroutine.
type seen[T any] struct {
	mu     sync.Mutex
	values []T
}

func (s *seen[T]) add(value T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = append(s.values, value)
}

func (s *seen[T]) all() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]T(nil), s.values...)
}

func (s *seen[T]) handle(_ context.Context, m core.Message[T]) error {
	s.add(m.Payload)
	return nil
}

// bubble runs a test on a fake clock, and fails it if a goroutine is left behind.
func bubble(t *testing.T, test func(*testing.T)) { synctest.Test(t, test) }

// rig is one memory broker that outlives the hosts which use it, with faults to inject.
type rig struct {
	t      *testing.T
	broker sdk.Binder
	spec   sdk.Spec

	mu       sync.Mutex
	down     error
	bindTime time.Duration
	onSend   func(spec sdk.ProducerSpec, batch *sdk.Batch, forward func() error) error
	// partitions, unless zero, spreads the orders of "in" by their ids.
	partitions int
	consumers  []*riggedConsumer
	binds      map[string]int
	open       int
}

func newRig(t *testing.T) *rig {
	broker, err := memory.Plugin.Open(t.Context(), sdk.Config{Logger: slog.Default()})
	must(t, err)
	t.Cleanup(func() { must(t, broker.Close(context.Background())) })
	return &rig{t: t, broker: broker, spec: memory.Plugin.Spec, binds: map[string]int{}}
}

func (r *rig) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) host(pairs ...string) *core.Host { return r.hostWith(nil, pairs...) }

func (r *rig) hostWith(options []core.Option, pairs ...string) *core.Host {
	plugin := sdk.Plugin{Spec: r.spec, Open: func(context.Context, sdk.Config) (sdk.Binder, error) { return r, nil }}
	options = append([]core.Option{core.WithBinder(plugin), core.WithLogger(slog.New(slog.NewTextHandler(r.t.Output(), nil)))}, options...)
	host, err := core.New(load(r.t, pairs...), options...)
	must(r.t, err)
	r.t.Cleanup(func() { _ = host.Shutdown(context.Background()) })
	return host
}

// publish stores messages for group g of a destination.
func (r *rig) publish(destination string, values ...int) {
	host := r.host("default.producer.required-groups=g")
	must(r.t, host.Start(r.t.Context()))
	for _, value := range values {
		must(r.t, host.Send(r.t.Context(), destination, value))
	}
	must(r.t, host.Shutdown(r.t.Context()))
}

// publishBodies stores them as a foreign client would, with no content type and past any injected fault.
func (r *rig) publishBodies(destination string, bodies ...string) {
	producer, err := r.broker.BindProducer(r.t.Context(), sdk.ProducerSpec{Destination: destination, PartitionCount: 1, RequiredGroups: []string{"g"}})
	must(r.t, err)
	for _, body := range bodies {
		must(r.t, producer.Send(r.t.Context(), sdk.NewBatch([]sdk.Message{{Payload: []byte(body)}}, func([]error) {})))
	}
}

// bindSlowly takes the rig's bindTime.
func (r *rig) bindSlowly(ctx context.Context) error {
	var wait time.Duration
	r.set(func() { wait = r.bindTime })
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// drain consumes what is left for group g of a destination.
func (r *rig) drain(destination string) []int {
	host := r.host("bindings.drain.destination="+destination, "bindings.drain.group=g")
	var left seen[int]
	core.Consume(host, "drain", left.handle)
	must(r.t, host.Start(r.t.Context()))
	synctest.Wait()
	must(r.t, host.Shutdown(r.t.Context()))
	return left.all()
}

func (r *rig) consumer(i int) *riggedConsumer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.consumers[(i+len(r.consumers))%len(r.consumers)]
}

func (r *rig) BindProducer(ctx context.Context, spec sdk.ProducerSpec) (sdk.Producer, error) {
	if err := r.bindSlowly(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.binds[spec.Destination]++; r.down != nil {
		return nil, r.down
	}
	r.open++
	producer, err := r.broker.BindProducer(ctx, spec)
	return &riggedProducer{producer, r, spec}, err
}

func (r *rig) BindConsumer(ctx context.Context, spec sdk.ConsumerSpec) (sdk.Consumer, error) {
	if err := r.bindSlowly(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down != nil {
		return nil, r.down
	}
	inner, err := r.broker.BindConsumer(ctx, spec)
	if r.partitions > 0 && spec.Destination == "in" {
		inner = &partitionedConsumer{Consumer: inner, spec: spec, count: r.partitions, open: map[sdk.Token]int{}}
	}
	c := &riggedConsumer{Consumer: inner, spec: spec}
	c.alive, c.cut = context.WithCancel(context.Background())
	if !strings.HasSuffix(spec.Destination, ".return") {
		r.consumers = append(r.consumers, c)
	}
	return c, err
}

func (*rig) Close(context.Context) error { return nil }

type riggedProducer struct {
	sdk.Producer
	rig  *rig
	spec sdk.ProducerSpec
}

func (p *riggedProducer) Send(ctx context.Context, batch *sdk.Batch) error {
	p.rig.mu.Lock()
	onSend := p.rig.onSend
	p.rig.mu.Unlock()
	forward := func() error { return p.Producer.Send(context.WithoutCancel(ctx), batch) }
	if onSend == nil {
		return p.Producer.Send(ctx, batch)
	}
	return onSend(p.spec, batch, forward)
}

func (p *riggedProducer) Close(ctx context.Context) error {
	var down error
	p.rig.set(func() { p.rig.open, down = p.rig.open-1, p.rig.down })
	return errors.Join(down, p.Producer.Close(ctx))
}

var errCut = errors.New("connection cut")

type riggedConsumer struct {
	sdk.Consumer
	spec    sdk.ConsumerSpec
	alive   context.Context
	cut     context.CancelFunc
	tokens  seen[sdk.Token]
	actions seen[sdk.Action]
	rounds  atomic.Int32
}

func (c *riggedConsumer) Receive(ctx context.Context, limit sdk.Limit) ([]sdk.Delivery, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.alive, cancel)()
	deliveries, err := c.Consumer.Receive(ctx, limit)
	if c.alive.Err() != nil {
		return nil, errCut
	}
	for _, d := range deliveries {
		c.tokens.add(d.Token)
	}
	return deliveries, err
}

func (c *riggedConsumer) Watch(ctx context.Context) error {
	select {
	case <-c.alive.Done():
		return errCut
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *riggedConsumer) Settle(ctx context.Context, settlements []sdk.Settlement) ([]sdk.Failure, error) {
	if c.alive.Err() != nil {
		return nil, errCut
	}
	c.rounds.Add(1)
	for _, s := range settlements {
		c.actions.add(s.Action)
	}
	return c.Consumer.Settle(ctx, settlements)
}

// settled returns the actions so far, once the acks that are gathering have come.
func (c *riggedConsumer) settled() []sdk.Action {
	time.Sleep(2 * time.Millisecond)
	synctest.Wait()
	return c.actions.all()
}

func (c *riggedConsumer) Backlog(ctx context.Context) (int64, error) {
	return c.Consumer.(sdk.Backlogger).Backlog(ctx)
}

// recallAll recalls what has been delivered so far.
func (c *riggedConsumer) recallAll() {
	tokens := c.tokens.all()
	c.spec.Recall(core.NoPartition, tokens[len(tokens)-1])
}

func status(t testing.TB, host *core.Host, name string) core.BindingStatus {
	t.Helper()
	for _, binding := range host.Bindings() {
		if binding.Name == name {
			return binding
		}
	}
	t.Fatalf("no binding %q in %v", name, host.Bindings())
	return core.BindingStatus{}
}

func upTo(n int) (values []int) {
	for i := range n {
		values = append(values, i+1)
	}
	return values
}
