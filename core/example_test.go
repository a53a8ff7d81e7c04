package core_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"strings"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/plugins/memory"
)

type Order struct {
	ID    int `json:"id"`
	Cents int `json:"cents"`
}

// newHost links the memory binder, so that the examples need no plugin program.
func newHost(yaml string, options ...core.Option) *core.Host {
	cfg, err := config.Load(config.YAML(yaml), config.DefaultBinder("memory"), config.Environ(nil))
	check(err)
	host, err := core.New(cfg, append(options, core.WithBinder(memory.Plugin), core.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(err)
	return host
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// demonstrate starts the host, sends the payloads, and prints the expected number of lines.
func demonstrate(host *core.Host, to string, payloads []any, lines <-chan string, expected int) {
	ctx := context.Background()
	check(host.Start(ctx))
	for _, payload := range payloads {
		check(host.Send(ctx, to, payload))
	}
	for range expected {
		fmt.Println(<-lines)
	}
	check(host.Shutdown(ctx))
}

func printed(host *core.Host, input string) <-chan string {
	lines := make(chan string, 10)
	core.Consume(host, input, func(_ context.Context, m core.Message[string]) error {
		lines <- m.Payload
		return nil
	})
	return lines
}

func ExampleConsume() {
	host := newHost(`
streamhost.bindings.orders:
  group: billing
  consumer.back-off-initial-interval: 1ms`)
	lines := make(chan string, 1)

	core.Consume(host, "orders", func(_ context.Context, m core.Message[Order]) error {
		if m.Attempt < 3 {
			return errors.New("the database is busy")
		}
		lines <- fmt.Sprintf("order %d, at attempt %d", m.Payload.ID, m.Attempt)
		return nil
	})

	demonstrate(host, "orders", []any{Order{ID: 1}}, lines, 1)
	// Output: order 1, at attempt 3
}

func ExampleProcess() {
	host := newHost("")

	core.Process(host, "orders", "invoices", func(_ context.Context, m core.Message[Order]) (string, error) {
		if m.Payload.Cents == 0 {
			return "", core.ErrSkip
		}
		return fmt.Sprintf("invoice for order %d", m.Payload.ID), nil
	})

	demonstrate(host, "orders", []any{Order{1, 0}, Order{2, 500}}, printed(host, "invoices"), 1)
	// Output: invoice for order 2
}

func ExampleFunction() {
	host := newHost(`
spring.cloud.function.definition: trim|shout;print
spring.cloud.stream.bindings:
  trimshout-in-0.destination: words
  trimshout-out-0.destination: shouts
  print-in-0.destination: shouts`)

	core.Function(host, "trim", func(_ context.Context, m core.Message[string]) (string, error) {
		return strings.TrimSpace(m.Payload), nil
	})
	core.Function(host, "shout", func(_ context.Context, m core.Message[string]) (string, error) {
		return strings.ToUpper(m.Payload) + "!", nil
	})

	demonstrate(host, "words", []any{"  hello "}, printed(host, "print"), 1)
	// Output: HELLO!
}

func ExampleSupply() {
	host := newHost(`
streamhost.bindings.count-out-0:
  destination: numbers
  producer.poller.fixed-delay: 10ms`)

	next := 0
	core.Supply(host, "count", func(context.Context) (int, error) {
		if next++; next > 2 {
			return 0, core.ErrSkip
		}
		return next, nil
	})

	demonstrate(host, "", nil, printed(host, "numbers"), 2)
	// Output:
	// 1
	// 2
}

func ExampleSender_SendAsync() {
	host := newHost("streamhost.bindings.orders.producer.required-groups: billing")
	orders := core.Output[Order](host, "orders")
	ctx := context.Background()
	check(host.Start(ctx))

	for id := range 1000 {
		orders.SendAsync(ctx, Order{ID: id}, core.Key(id), core.Header("source", "import"))
	}
	check(orders.Flush(ctx))

	fmt.Println(host.Bindings()[0].Confirmed, "confirmed")
	check(host.Shutdown(ctx))
	// Output: 1000 confirmed
}

func ExampleSender_Emit() {
	host := newHost("")
	words := core.Output[string](host, "words")

	core.Consume(host, "sentences", func(ctx context.Context, m core.Message[string]) error {
		for word := range strings.FieldsSeq(m.Payload) {
			if err := words.Emit(ctx, word); err != nil {
				return err
			}
		}
		return nil // the sentence is acked once every word is confirmed
	})

	demonstrate(host, "sentences", []any{"nothing lost"}, printed(host, "words"), 2)
	// Output:
	// nothing
	// lost
}

func ExampleWhen() {
	host := newHost("")
	lines := make(chan string, 2)
	report := func(kind string) func(context.Context, core.Message[Order]) error {
		return func(_ context.Context, m core.Message[Order]) error {
			lines <- fmt.Sprint(kind, " order ", m.Payload.ID)
			return nil
		}
	}

	core.Consume(host, "orders", report("large"), core.When("payload.cents >= 10000"))
	core.Consume(host, "orders", report("ordinary"))

	demonstrate(host, "orders", []any{Order{1, 500}, Order{2, 25000}}, lines, 2)
	// Output:
	// ordinary order 1
	// large order 2
}

func ExampleConsumeBatch() {
	host := newHost(`
streamhost.bindings.orders.consumer:
  batch-size: 3
  batch-wait: 1m`)
	lines := make(chan string, 3)

	core.ConsumeBatch(host, "orders", func(_ context.Context, batch []core.Message[Order]) error {
		failed := core.BatchErrors{}
		for i, m := range batch {
			if m.Payload.Cents < 0 {
				failed[i] = core.Permanent(errors.New("negative amount"))
			}
		}
		lines <- fmt.Sprintf("%d orders, %d to park", len(batch), len(failed))
		return failed
	})

	demonstrate(host, "orders", []any{Order{1, 5}, Order{2, -5}, Order{3, 5}}, lines, 1)
	// Output: 3 orders, 1 to park
}

func ExampleHold() {
	host := newHost("")
	lines := make(chan string, 1)

	core.Consume(host, "jobs", func(ctx context.Context, m core.Message[string]) error {
		receipt := core.Hold(ctx)
		go func() { lines <- fmt.Sprint(m.Payload, " acked: ", receipt.Ack() == nil) }()
		return nil
	})

	demonstrate(host, "jobs", []any{"resize"}, lines, 1)
	// Output: resize acked: true
}

func ExamplePolled() {
	host := newHost("")
	jobs := core.Polled[string](host, "jobs")
	ctx := context.Background()
	check(host.Start(ctx))
	check(host.Send(ctx, "jobs", "resize"))

	_, err := jobs.Poll(ctx, func(_ context.Context, m core.Message[string]) error {
		fmt.Println(m.Payload)
		return nil
	})

	check(errors.Join(err, host.Shutdown(ctx)))
	// Output: resize
}

func ExampleStream() {
	host := newHost("")

	core.Stream(host, "readings", "averages", func(readings iter.Seq[core.Item[float64]]) iter.Seq[core.Item[float64]] {
		valid := core.Filter(readings, func(celsius float64) bool { return celsius > -273 })
		return core.Map(core.Window(valid, 5, 0), func(five []float64) (sum float64, _ error) {
			for _, celsius := range five {
				sum += celsius
			}
			return sum / 5, nil
		})
	})

	demonstrate(host, "readings", []any{20, 21, -999, 22, 23, 26.5}, printed(host, "averages"), 1)
	// Output: 22.5
}

func ExampleWithMiddleware() {
	lines := make(chan string, 1)
	host := newHost("", core.WithMiddleware(func(next core.Handler) core.Handler {
		return func(ctx context.Context, m core.Message[[]byte]) error {
			err := next(ctx, m)
			lines <- fmt.Sprintf("%s from %s: %v", m.Payload, m.Destination, err)
			return err
		}
	}))
	core.Consume(host, "orders", func(context.Context, core.Message[Order]) error { return nil })

	demonstrate(host, "orders", []any{Order{1, 5}}, lines, 1)
	// Output: {"id":1,"cents":5} from orders: <nil>
}

func ExampleOnError() {
	host := newHost("")
	lines := make(chan string, 1)
	core.Consume(host, "orders", func(context.Context, core.Message[Order]) error {
		return core.Permanent(errors.New("no such customer"))
	})

	core.OnError(host, "orders", func(_ context.Context, _ core.Message[[]byte], cause error) error {
		lines <- "alert: " + cause.Error()
		return cause // park it too; nil would ack it
	})

	demonstrate(host, "orders", []any{Order{}}, lines, 1)
	// Output: alert: no such customer
}

func ExamplePartitionBy() {
	host := newHost(`
streamhost.bindings:
  orders-out: {destination: orders, producer.partition-count: 2}
  orders-in:
    destination: orders
    group: billing
    consumer: {partitioned: true, instance-count: 2, instance-index: 1}`)
	lines := make(chan string, 1)

	core.PartitionBy(host, "orders-out", func(m core.Message[Order]) any { return m.Payload.ID })
	core.Consume(host, "orders-in", func(_ context.Context, m core.Message[Order]) error {
		lines <- fmt.Sprintf("order %d is in partition %d", m.Payload.ID, m.Partition)
		return nil
	})

	demonstrate(host, "orders-out", []any{Order{ID: 7}}, lines, 1)
	// Output: order 7 is in partition 1
}
