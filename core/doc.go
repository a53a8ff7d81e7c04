// Package core is the host that applications embed.
//
// An application names its inputs and outputs, and configuration decides which
// broker, destination, group and partitions stand behind each:
//
//	host, err := core.New(cfg)
//	core.Consume(host, "orders", func(ctx context.Context, m core.Message[Order]) error { ... })
//	invoices := core.Output[Invoice](host, "invoices")
//	err = host.Run(ctx)
//
// A handler's result decides what becomes of its message: nil acks it, an error
// retries it and in the end parks it, [Permanent] parks it at once, and
// [Requeue] gives it back to the group. A panic counts as an error.
//
// Handlers are registered before the host starts. Mistakes in registration and
// configuration are reported by [Host.Start].
package core
