// Package launcher runs binders as plugin processes, and makes each look like a
// binder that is linked in.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/registry"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk"
)

const (
	// exitTimeout is how long a plugin that has closed its binder gets to exit.
	exitTimeout = 3 * time.Second
	// deathTimeout is how long a plugin whose connection is lost gets to die of
	// its own cause, which makes a better error than being killed.
	deathTimeout = 500 * time.Millisecond
)

// startTimeout bounds a start, up to the plugin's description of itself.
var startTimeout = 15 * time.Second

// Process is one run of a plugin.
type Process struct {
	name       string
	log        *slog.Logger
	connection connection
	conn       *grpc.ClientConn
	rpc        pb.BinderServiceClient
	spec       sdk.Spec
	pid        int

	endLifeline context.CancelFunc
	done        chan struct{}
	// lifetime is how long the process lived, once done is closed.
	lifetime time.Duration

	mu       sync.Mutex
	stopping bool
	killedBy error
	err      error
}

// connection is the way to a plugin: a child process, or one that was running already.
type connection interface {
	// release tells the plugin that it is no longer needed.
	release()
	kill()
	// ended is closed when the plugin is gone.
	ended() <-chan struct{}
	// cleanUp frees what is left after the end, and says how the plugin ended.
	cleanUp() error
}

// Start launches a plugin, or attaches to one that STREAMHOST_ATTACH names, and
// asks it to describe itself. The context bounds only the start. The plugin's
// output goes to log.
func Start(ctx context.Context, m registry.Manifest, log *slog.Logger) (*Process, error) {
	if log == nil {
		log = slog.Default()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("it did not complete the handshake within %s", startTimeout))
	defer cancel()
	p := &Process{name: filepath.Base(m.Command), log: log, done: make(chan struct{})}
	if socket := attachSocket(m.Types); socket != "" {
		p.name = "at " + socket
		return p.connect(ctx, func() error { return p.attach(socket) })
	}
	cmd, err := m.Cmd()
	if err != nil {
		return nil, err
	}
	for _, file := range cmd.ExtraFiles {
		defer func() { _ = file.Close() }()
	}
	cmd.Env = environment(m.Env)
	return p.connect(ctx, func() error { return p.launch(ctx, cmd) })
}

func (p *Process) connect(ctx context.Context, dial func() error) (*Process, error) {
	err := dial()
	if err == nil {
		p.rpc = pb.NewBinderServiceClient(p.conn)
		if err = p.greet(ctx); err != nil {
			p.Kill()
		}
	}
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, fmt.Errorf("the binder program %s did not start: %w", p.name, err)
	}
	return p, nil
}

// greet opens the lifeline and fetches the description.
func (p *Process) greet(ctx context.Context) error {
	life, endLife := context.WithCancel(context.Background())
	p.endLifeline = endLife
	defer context.AfterFunc(ctx, endLife)()
	lifeline, err := p.rpc.Lifeline(life, &pb.LifelineRequest{})
	var hello *pb.LifelineResponse
	if err == nil {
		hello, err = lifeline.Recv()
	}
	if p.pid == 0 {
		p.pid = int(hello.GetPid())
	}
	go p.watch()
	if err != nil {
		return p.explain(ctx, err)
	}
	go p.holdLifeline(lifeline)

	description, err := p.rpc.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		return p.explain(ctx, err)
	}
	p.spec = decodeSpec(description)
	if p.spec.Name == "" {
		return errors.New("it describes itself without a name")
	}
	return life.Err()
}

func (p *Process) holdLifeline(lifeline grpc.ServerStreamingClient[pb.LifelineResponse]) {
	var err error
	for err == nil {
		_, err = lifeline.Recv()
	}
	if p.isStopping() {
		return
	}
	select {
	case <-p.connection.ended():
	case <-time.After(deathTimeout):
		p.killFor(errors.New("its connection was lost"))
	}
}

// watch waits for the plugin's end.
func (p *Process) watch() {
	connected := time.Now()
	<-p.connection.ended()
	p.lifetime = time.Since(connected)
	err := p.connection.cleanUp()
	p.endLifeline()
	p.mu.Lock()
	if p.killedBy != nil {
		err = p.killedBy
	}
	p.err = fmt.Errorf("the binder program %s ended: %w", p.name, err)
	p.mu.Unlock()
	close(p.done)
}

// Spec returns the plugin's description of itself.
func (p *Process) Spec() sdk.Spec { return p.spec }

// PID returns the plugin's process id.
func (p *Process) PID() int { return p.pid }

// Done is closed when the process has ended and its socket is gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err is nil while the process runs, and then says how it ended.
func (p *Process) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *Process) isStopping() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stopping
}

// Open opens the plugin's binder, which can succeed only once. The binder is also
// an [sdk.Pinger] and an [sdk.Deleter], and its Close is [Process.Stop]. It logs
// to the logger given to [Start].
func (p *Process) Open(ctx context.Context, config sdk.Config) (sdk.Binder, error) {
	level := slog.LevelDebug
	for level < slog.LevelError && !p.log.Enabled(ctx, level) {
		level++
	}
	response, err := p.rpc.Open(ctx, &pb.OpenRequest{
		Name:            []byte(config.Name),
		Settings:        encodeSettings(config.Options),
		MaxMessageBytes: int64(config.MaxMessageBytes),
		LogLevel:        int32(level),
	})
	if err := p.result(ctx, response, err); err != nil {
		return nil, err
	}
	return binder{p}, nil
}

// Stop closes the binder, if it is open, and waits for the process to end. When
// the context ends first, the process is killed. It does nothing to one that has ended.
func (p *Process) Stop(ctx context.Context) error {
	p.mu.Lock()
	first := !p.stopping && p.err == nil
	p.stopping = true
	p.mu.Unlock()
	var err error
	var exitDeadline <-chan time.Time
	if first {
		response, rpcErr := p.rpc.Close(ctx, &pb.CloseRequest{})
		if err = p.result(ctx, response, rpcErr); err != nil && ctx.Err() != nil {
			err = fmt.Errorf("the binder program %s did not close in time, and was killed: %w", p.name, ctx.Err())
		}
		p.endLifeline()
		p.connection.release()
		exitDeadline = time.After(exitTimeout)
	}
	select {
	case <-p.done:
	case <-ctx.Done():
		p.Kill()
	case <-exitDeadline:
		p.Kill()
	}
	return err
}

// Kill ends the process at once, and waits for that. A plugin that was attached
// to is only disconnected.
func (p *Process) Kill() {
	p.connection.kill()
	<-p.done
}

func (p *Process) killFor(reason error) {
	p.mu.Lock()
	p.killedBy = reason
	p.mu.Unlock()
	p.Kill()
}
