package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"strconv"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	_ "github.com/streamhost/streamhost/core/schemaregistry" // for typedAvro
	kafkabinder "github.com/streamhost/streamhost/plugins/kafka"
	memorybinder "github.com/streamhost/streamhost/plugins/memory"
	natsbinder "github.com/streamhost/streamhost/plugins/nats"
	rabbitbinder "github.com/streamhost/streamhost/plugins/rabbit"
	redisbinder "github.com/streamhost/streamhost/plugins/redis"
	"github.com/streamhost/streamhost/sdk"
)

// The features that take code. All others are settings.
const (
	typedJSON     = "typed JSON"
	typedAvro     = "typed Avro"
	whenHeader    = "condition on a header"
	whenPayload   = "condition on the payload"
	ifFunction    = "condition in Go"
	batches       = "batch handler"
	windows       = "windows of 100"
	polling       = "polling"
	manualAcks    = "manual acks"
	parking       = "parking"
	tracing       = "tracing"
	otelMetrics   = "OpenTelemetry metrics"
	uniqueHeader  = "a third header, new in each message"
	keyExpression = "partition key expression"
	asJSON        = "--json"
)

const configFile = "application.yml"

var linkable = map[string]sdk.Plugin{
	rabbit: rabbitbinder.Plugin, kafka: kafkabinder.Plugin, memory: memorybinder.Plugin, nats: natsbinder.Plugin, redis: redisbinder.Plugin,
}

type order struct {
	N   int    `json:"n"`
	Pad string `json:"pad"`
}

type bytesMessage = core.Message[[]byte]

// host is streamhost as an application uses it.
type host struct {
	*core.Host
	job     job
	tally   *tally
	ctx     context.Context
	stop    context.CancelFunc
	options []core.SendOption
	keyed   [][]core.SendOption // for each key, the options with it
	outputs []*core.Sender[[]byte]
	orders  *core.Sender[order]
	pad     string
	poller  *core.Poller[[]byte]
}

func openHost(j job, t *tally) (client, error) {
	cfg, err := config.Load(config.Files(configFile), config.Set(j.settings("in", "out")...))
	if err != nil {
		return nil, err
	}
	h := &host{job: j, tally: t}
	if h.Host, err = core.New(cfg, hostOptions(j)...); err != nil {
		return nil, err
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	if j.writes() {
		h.registerOutputs()
	}
	if j.receives() {
		h.registerInputs()
	}
	if err = h.Start(context.Background()); err == nil && h.poller != nil {
		go h.poll()
	}
	return h, err
}

func (h *host) poll() {
	for h.ctx.Err() == nil {
		_, err := h.poller.Poll(h.ctx, h.handle)
		h.tally.fail(err)
	}
}

func hostOptions(j job) []core.Option {
	options := []core.Option{core.WithLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))}
	if j.Linked {
		options = append(options, core.WithBinder(linkable[j.Broker]))
	}
	switch j.Feature {
	case tracing:
		options = append(options, core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))))
	case otelMetrics:
		options = append(options, core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))))
	}
	return options
}

func (h *host) registerOutputs() {
	j := h.job
	for name, value := range headers(j.Headers) {
		h.options = append(h.options, core.Header(name, value))
	}
	for key := range j.Keys {
		h.keyed = append(h.keyed, append([]core.SendOption{core.Key(strconv.Itoa(key))}, h.options...))
	}
	if j.Feature == typedJSON || j.Feature == typedAvro {
		h.orders = core.Output[order](h.Host, "out")
		h.pad = string(template(j.Size)[orderOverhead-2 : j.Size-2])
		return
	}
	h.outputs = append(h.outputs, core.Output[[]byte](h.Host, "out"))
	for i := 1; i < j.Pairs; i++ {
		h.outputs = append(h.outputs, core.Output[[]byte](h.Host, j.pair(i)))
	}
	if j.Partitions > 0 && j.Feature != keyExpression {
		core.PartitionBy(h.Host, "out", func(m bytesMessage) any { return number(m.Payload) % j.Partitions })
	}
}

// orderOverhead is the size of an order with no pad.
const orderOverhead = len(`{"n":1000000000,"pad":""}`)

func rightHeader(m *core.Metadata) bool { return m.Headers.Text(firstHeader) == firstValue }

func (h *host) handle(_ context.Context, m bytesMessage) error {
	h.tally.got(m.Payload, rightHeader(&m.Metadata))
	return nil
}

func (h *host) registerInputs() {
	if h.job.Mode == process {
		core.Consume(h.Host, "in", func(ctx context.Context, m bytesMessage) error {
			if err := h.outputs[0].Emit(ctx, m.Payload, h.options...); err != nil {
				return err
			}
			return h.handle(ctx, m)
		})
		return
	}
	switch h.job.Feature {
	case typedJSON, typedAvro:
		core.Consume(h.Host, "in", func(_ context.Context, m core.Message[order]) error {
			h.tally.add(m.Payload.N-numberBase, len(m.Payload.Pad)+orderOverhead, rightHeader(&m.Metadata))
			return nil
		})
	case whenHeader:
		core.Consume(h.Host, "in", h.handle, core.When(fmt.Sprintf("headers['%s']=='%s'", firstHeader, firstValue)))
	case whenPayload:
		core.Consume(h.Host, "in", h.handle, core.When("payload.n > 0"))
	case ifFunction:
		core.Consume(h.Host, "in", h.handle, core.If(func(m bytesMessage) bool { return len(m.Payload) > 0 }))
	case batches:
		core.ConsumeBatch(h.Host, "in", func(_ context.Context, batch []bytesMessage) error {
			for i := range batch {
				h.tally.got(batch[i].Payload, rightHeader(&batch[i].Metadata))
			}
			return nil
		})
	case windows:
		core.Stream(h.Host, "in", "", h.inWindows)
	case polling:
		h.poller = core.Polled[[]byte](h.Host, "in")
	case someFail:
		core.Consume(h.Host, "in", h.failSome)
	case manualAcks:
		h.ackLater()
	case parking:
		refusal := core.Permanent(errors.New("refused on purpose"))
		core.Consume(h.Host, "in", func(ctx context.Context, m bytesMessage) error {
			return errors.Join(h.handle(ctx, m), refusal)
		})
	default:
		core.Consume(h.Host, "in", h.handle)
		for i := 1; i < h.job.Pairs; i++ {
			core.Consume(h.Host, h.job.pair(i), h.handle)
		}
	}
}

func (h *host) inWindows(items iter.Seq[core.Item[[]byte]]) iter.Seq[core.Item[int]] {
	headed := func(yield func(core.Item[[]byte]) bool) {
		for item := range items {
			if !rightHeader(&item.Metadata) {
				h.tally.fail(errors.New("a message came without its header"))
			}
			if !yield(item) {
				return
			}
		}
	}
	return core.Map(core.Window(headed, 100, 5*time.Millisecond), func(bodies [][]byte) (int, error) {
		for _, body := range bodies {
			h.tally.got(body, true)
		}
		return len(bodies), nil
	})
}

func (h *host) ackLater() {
	receipts := make(chan *core.Receipt, 256)
	go func() {
		for receipt := range receipts {
			h.tally.fail(receipt.Ack())
		}
	}()
	core.Consume(h.Host, "in", func(ctx context.Context, m bytesMessage) error {
		receipts <- core.Hold(ctx)
		return h.handle(ctx, m)
	})
}

func (h *host) send(n int, body []byte) error {
	ctx, options := context.Background(), h.options
	if h.keyed != nil {
		options = h.keyed[n%len(h.keyed)]
	}
	if h.job.Feature == uniqueHeader {
		options = append(append(make([]core.SendOption, 0, 4), options...), core.Header("order", strconv.Itoa(n)))
	}
	if h.orders != nil {
		return h.orders.SendAsync(ctx, order{numberBase + n, h.pad}, options...).Err()
	}
	out := h.outputs[n%len(h.outputs)]
	if h.job.Callers > 0 {
		return out.Send(ctx, body, options...)
	}
	return out.SendAsync(ctx, body, options...).Err()
}

func (h *host) flush() (err error) {
	if h.orders != nil {
		return h.orders.Flush(h.ctx)
	}
	for _, out := range h.outputs {
		err = errors.Join(err, out.Flush(h.ctx))
	}
	if err == nil && h.job.Feature == parking {
		return h.awaitParked()
	}
	return err
}

func (h *host) awaitParked() error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var left int64
		for _, b := range h.Bindings() {
			left += b.Confirmed - b.Parked
		}
		if left == 0 {
			return nil
		}
	}
	return errors.New("not every message was parked")
}

func (h *host) close() error {
	h.stop()
	return h.Shutdown(context.Background())
}
