package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/garbage"
	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// connectTimeout is how long a plugin waits for the host that launched it.
const connectTimeout = 15 * time.Second

// Run does what the program's arguments and environment ask for, and does not return.
func Run(p Plugin) {
	var err error
	switch {
	case os.Getenv(wire.Handshake.MagicCookieKey) == wire.Handshake.MagicCookieValue:
		err = serveHost(p)
	case len(os.Args) == 2 && os.Args[1] == "--describe":
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(p.Spec)
	case len(os.Args) == 2 && os.Args[1] == "--debug":
		err = serveDebug(p)
	case len(os.Args) == 2 && (os.Args[1] == "--help" || os.Args[1] == "-h"):
		fmt.Println(usage(p.Description.GetName()))
	default:
		fmt.Fprintln(os.Stderr, usage(p.Description.GetName()))
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func usage(name string) string {
	return fmt.Sprintf(`This is the %s binder for streamhost. An application starts it when it needs it.

  streamhost binders add %s
               registers it
  --describe   prints its capabilities and options as JSON
  --debug      waits for applications to attach, as under a debugger`, name, os.Args[0])
}

// serveHost serves the host that launched this process, until it is gone.
func serveHost(p Plugin) error {
	// SIGPIPE and SIGHUP come when the host dies, and must not cut the clean-up
	// short. Unlike signal.Ignore, this is not inherited by the binder's children.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	tuneRuntime()
	// go-plugin replaces os.Stderr with a pipe whose last words a crash would lose.
	s := newSession(p, jsonLogs(os.Stderr))
	go func() {
		defer s.hangUp()
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: wire.Handshake,
			Plugins:         plugin.PluginSet{"binder": grpcPlugin{session: s}},
			Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Error}),
			GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
				return grpc.NewServer(append(options, wire.ServerOptions()...)...)
			},
		})
	}()
	go watchStdin(s.hangUp)

	err := s.awaitEnd()
	removeSocketFolder(os.Getenv(plugin.EnvUnixSocketDir))
	s.abandon()
	return err
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	session *session
}

func (p grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	pb.RegisterBinderServiceServer(server, p.session)
	return nil
}

func (grpcPlugin) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, nil
}

// watchStdin notices a host that dies before it has opened the lifeline: the
// host holds the other end of standard input, and never writes to it.
func watchStdin(closed func()) {
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		_, _ = os.Stdin.Read(make([]byte, 1))
		closed()
	}
}

// removeSocketFolder removes nothing but sockets and an empty folder, since the
// path comes from the environment.
func removeSocketFolder(folder string) {
	files, _ := os.ReadDir(folder)
	for _, file := range files {
		if file.Type()&fs.ModeSocket != 0 {
			_ = os.Remove(filepath.Join(folder, file.Name()))
		}
	}
	_ = os.Remove(folder)
}

// tuneRuntime suits the runtime to a process that passes bytes on, beside a host
// that needs processors too.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(max(runtime.GOMAXPROCS(0)/2, 1), 4))
	}
	garbage.CollectLess()
}
