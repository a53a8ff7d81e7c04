package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"

	"google.golang.org/grpc"

	"github.com/streamhost/streamhost/internal/wire"
	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// serveDebug serves every host that attaches, until it is interrupted.
func serveDebug(p Plugin) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	folder, err := os.MkdirTemp(wire.SocketRoot(), "streamhost")
	if err != nil {
		return err
	}
	defer removeSocketFolder(folder)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(folder, "debug"))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	fmt.Fprintln(os.Stderr, "Waiting for applications, until Ctrl-C. Start them with this variable:")
	fmt.Printf("%s=%s=%s\n", wire.AttachVariable, p.Description.GetName(), listener.Addr())

	var sessions sync.WaitGroup
	for {
		conn, err := listener.Accept()
		if err != nil {
			if ctx.Err() != nil {
				err = nil
			}
			stop()
			sessions.Wait()
			return err
		}
		sessions.Go(func() { serveAttached(ctx, p, conn) })
	}
}

// serveAttached gives one host a binder of its own, as if it had launched a process.
func serveAttached(ctx context.Context, p Plugin, conn net.Conn) {
	s := newSession(p, func(level slog.Level) slog.Handler {
		return slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})
	})
	defer context.AfterFunc(ctx, s.hangUp)()
	server := grpc.NewServer(wire.ServerOptions()...)
	pb.RegisterBinderServiceServer(server, s)
	listener := oneConnection{make(chan net.Conn, 1), conn.LocalAddr()}
	listener.conns <- conn
	go func() { _ = server.Serve(listener) }()
	_ = s.awaitEnd()
	s.abandon()
	server.Stop()
}

// oneConnection is a listener that yields a connection already accepted.
type oneConnection struct {
	conns   chan net.Conn
	address net.Addr
}

func (l oneConnection) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l oneConnection) Close() error {
	close(l.conns)
	return nil
}

func (l oneConnection) Addr() net.Addr { return l.address }
