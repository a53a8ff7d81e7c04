// Package conformance checks a binder against the binder specification.
//
// The suite drives the real plugin program, below the host's retries, on fresh
// destinations that it removes afterwards. From a test it takes one call:
//
//	func TestConformance(t *testing.T) {
//		conformance.Test(t, conformance.Target{Command: conformance.Build(t, "./cmd/streamhost-x")})
//	}
package conformance

import (
	"context"
	"log/slog"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Target is the binder to check, and how to check it. Set either Command or Plugin.
type Target struct {
	// Command is the plugin program, in any language.
	Command string
	Args    []string
	// Env lists variables for the program: NAME passes on this process's, and
	// NAME=value sets one.
	Env []string
	// SHA256, if set, is the checksum that the program must have.
	SHA256 string

	// Plugin is a binder linked into this process. The cases that kill a process
	// are skipped for it.
	Plugin *sdk.Plugin

	// Options are given to the binder, and the others to each producer and consumer.
	Options         sdk.Options
	ProducerOptions sdk.Options
	ConsumerOptions sdk.Options

	// Proxy names the option that holds the broker's host and port. The suite then
	// puts a proxy in between, to cut, stall and half-close connections.
	Proxy string
	// ProxyAt is where that proxy listens, for a broker that tells its clients an
	// address to use. All cases then share it, and outages run one at a time.
	ProxyAt string
	// RestartBroker stops the broker and starts it again, with its data and at
	// the same address. The cases that need it run last, one at a time.
	RestartBroker func(context.Context) error
	// CutConnections breaks every connection to the broker, and lets new ones
	// through, where Proxy cannot. The cases that need it run last, one at a time.
	CutConnections func(context.Context) error

	// Depth sets the sizes and waits. The default takes about 90 s.
	Depth Depth
	// Run is a regular expression that selects cases by id. A run that leaves
	// any out is marked incomplete.
	Run string
	// Seed fixes the steps of the model-based cases. Zero picks one at random.
	Seed uint64
	// Patience is how long a case waits without progress before it fails. The
	// default is 30 s. It is tripled after a kill or an outage.
	Patience time.Duration
	// Parallel is how many cases run at once, each with a binder to itself. The
	// default is 12. Those that mostly wait run beside them.
	Parallel int
	// Progress is called as each selected case ends. Calls do not overlap.
	Progress func(Result)
	// Logger gets the binder's log, which is otherwise discarded.
	Logger *slog.Logger
}

// Depth is how far a run goes.
type Depth string

// The depths of a run.
const (
	// Quick takes small sizes and no long waits. It finds faults, but gives no verdict of conformance.
	Quick Depth = "quick"
	// Default waits a minute where a rule is about time.
	Default Depth = "default"
	// Thorough waits five minutes, and takes larger sizes.
	Thorough Depth = "thorough"
)

// Run checks the target. Broken rules are in the report. The error is for a
// target that cannot be started or cannot reach its broker, and for the end of
// the context, which also returns the incomplete report.
func Run(ctx context.Context, target Target) (*Report, error) {
	return run(ctx, target, checkEach)
}

func checkEach(_ string, check func() Result) { check() }
