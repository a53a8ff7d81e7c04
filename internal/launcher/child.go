package launcher

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/wire"
)

// baseVariables are those of the host's variables that every plugin gets.
var baseVariables = []string{
	"PATH", "HOME", "USER", "TMPDIR", "TZ", "LANG", "LC_ALL", "SSL_CERT_FILE", "SSL_CERT_DIR",
	"SystemRoot", "USERPROFILE", "TEMP", "TMP",
}

// mutualTLS is needed where go-plugin listens on TCP, which every local user can reach.
var mutualTLS = runtime.GOOS == "windows"

// outputTimeout is how long a dead plugin's output is awaited, since a process
// that it started may hold the pipes open.
const outputTimeout = 250 * time.Millisecond

func environment(listed []string) (variables []string) {
	for _, name := range slices.Concat(baseVariables, listed) {
		if strings.Contains(name, "=") {
			variables = append(variables, name)
		} else if value, set := os.LookupEnv(name); set {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}

// launch starts the program through go-plugin, and connects to it.
func (p *Process) launch(ctx context.Context, cmd *exec.Cmd) error {
	c := &child{cmd: cmd, output: &output{log: p.log}, exited: make(chan struct{})}
	cmd.SysProcAttr = processAttributes()
	c.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          plugin.PluginSet{},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions:  append(wire.DialOptions(), grpc.WithStreamInterceptor(c.noteConnection)),
		AutoMTLS:         mutualTLS,
		SkipHostEnv:      true,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: wire.SocketRoot()},
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       c.output.writer(),
		SyncStderr:       c.output.writer(),
		RunnerFunc: func(_ hclog.Logger, template *exec.Cmd, folder string) (runner.Runner, error) {
			c.folder = folder
			cmd.Env = append(cmd.Env, template.Env...)
			return c, c.spawn(ctx)
		},
	})
	defer func() {
		if c.stopKillTimer != nil {
			c.stopKillTimer()
		}
	}()
	protocol, err := c.client.Client()
	if err != nil {
		return c.abort(err)
	}
	client, _ := protocol.(*plugin.GRPCClient)
	p.conn, p.connection, p.pid = client.Conn, c, c.cmd.Process.Pid
	return nil
}

// child is the connection to a launched plugin. It is also go-plugin's runner, since
// the stock one cannot kill a frozen plugin, passes on the host's standard
// input, and waits for pipes that a grandchild may hold.
type child struct {
	client *plugin.Client
	cmd    *exec.Cmd
	folder string
	output *output

	connections   sync.Map // of *grpc.ClientConn
	stdin         io.Closer
	closers       []io.Closer
	stopKillTimer func() bool
	handshake     string

	// exited is closed once the process has been reaped.
	exited chan struct{}
	// killing keeps kill from using a process id that has long been free.
	killing sync.Once
}

// spawn starts the process and reads its handshake. Until launch returns, the
// end of the context kills it.
func (c *child) spawn(ctx context.Context) error {
	var ours, theirs [2]*os.File
	var err error
	for i := range ours {
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			break
		}
		c.closers = append(c.closers, ours[i])
	}
	if err == nil {
		// The plugin takes the end of its input for the end of the host.
		c.stdin, err = c.cmd.StdinPipe()
	}
	if err == nil {
		c.cmd.Stdout, c.cmd.Stderr = theirs[0], theirs[1]
		err = c.cmd.Start()
	}
	_, _ = theirs[0].Close(), theirs[1].Close()
	if err != nil {
		return fmt.Errorf("%w (is it a program for %s/%s, or a script whose interpreter is installed?)", err, runtime.GOOS, runtime.GOARCH)
	}
	c.stopKillTimer = context.AfterFunc(ctx, c.kill)
	stopWatchdog := startWatchdog(c.cmd, c.folder)
	go func() {
		_ = c.cmd.Wait()
		c.kill() // This ends whatever the plugin started.
		stopWatchdog()
		close(c.exited)
	}()
	c.output.follow(ours[1])
	return c.readHandshake(bufio.NewReader(ours[0]))
}

func (c *child) readHandshake(stdout *bufio.Reader) error {
	lines := make(chan string, 1)
	go func() {
		line, _ := stdout.ReadSlice('\n')
		lines <- string(line)
	}()
	var line string
	select {
	case line = <-lines:
	case <-c.exited:
		select {
		case line = <-lines:
		case <-time.After(outputTimeout):
		}
	}
	if line == "" {
		<-c.exited
		return c.exitError()
	}
	c.output.follow(stdout)
	var err error
	c.handshake, err = checkHandshake(strings.TrimSpace(line), c.folder)
	return err
}

// exitError says how the process ended.
func (c *child) exitError() error {
	c.output.drain()
	if lastWords := c.output.lastWords(); lastWords != "" {
		return fmt.Errorf("%s, after writing %q", c.cmd.ProcessState, lastWords)
	}
	return errors.New(c.cmd.ProcessState.String())
}

// abort cleans up after a launch that failed at any step.
func (c *child) abort(err error) error {
	if c.cmd.Process != nil {
		select {
		case <-c.exited:
			if c.handshake != "" {
				err = c.exitError()
			}
		default:
			c.kill()
			<-c.exited
		}
	}
	c.free()
	return err
}

// noteConnection learns of go-plugin's connections, since it leaks those that
// it makes to a plugin which has just died.
func (c *child) noteConnection(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	c.connections.Store(conn, nil)
	return open(ctx, desc, conn, method, options...)
}

func (c *child) closeConnections() {
	for conn := range c.connections.Range {
		_ = conn.(*grpc.ClientConn).Close()
	}
}

func (c *child) free() {
	c.output.drain()
	for _, closer := range c.closers {
		_ = closer.Close()
	}
	c.closeConnections() // Otherwise Kill could wait on a socket that a grandchild holds.
	c.client.Kill()
	c.closeConnections() // Kill dials again if the first attempt failed.
	_ = os.RemoveAll(c.folder)
}

func (c *child) release() { _ = c.stdin.Close() }

func (c *child) kill() { c.killing.Do(func() { killGroup(c.cmd.Process) }) }

func (c *child) ended() <-chan struct{} { return c.exited }

func (c *child) cleanUp() error {
	c.free()
	return c.exitError()
}

// The rest is go-plugin's runner.Runner. By the time that it is called, the
// process runs, and its handshake has been checked.

func (c *child) Start(context.Context) error     { return nil }
func (c *child) Diagnose(context.Context) string { return "" }
func (c *child) Name() string                    { return c.cmd.Path }
func (c *child) ID() string                      { return strconv.Itoa(c.cmd.Process.Pid) }
func (c *child) Stdout() io.ReadCloser           { return io.NopCloser(strings.NewReader(c.handshake)) }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }

func (c *child) Wait(context.Context) error {
	<-c.exited
	return nil
}

func (c *child) Kill(context.Context) error {
	c.kill()
	return nil
}

func (c *child) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (c *child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
