package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/streamhost/streamhost/internal/wire"
)

// attachSocket returns the socket of a running plugin for one of the types, or "".
func attachSocket(types []string) string {
	for pair := range strings.SplitSeq(os.Getenv(wire.AttachVariable), ",") {
		if name, socket, _ := strings.Cut(strings.TrimSpace(pair), "="); slices.Contains(types, strings.ToLower(name)) {
			return socket
		}
	}
	return ""
}

func (p *Process) attach(socket string) error {
	if _, err := os.Lstat(socket); err != nil {
		return fmt.Errorf("%s names no running plugin; start one with --debug, or unset the variable: %w", wire.AttachVariable, err)
	}
	conn, err := grpc.NewClient("passthrough:///plugin", append(wire.DialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}))...)
	if err != nil {
		return err
	}
	a := &attachment{conn: conn}
	a.life, a.detach = context.WithCancel(context.Background())
	p.conn, p.connection = conn, a
	p.log.Warn("attaching to a running plugin instead of launching one", "variable", wire.AttachVariable, "socket", socket)
	return nil
}

// attachment is the connection to a plugin that runs with --debug, and outlives the host.
type attachment struct {
	conn   *grpc.ClientConn
	life   context.Context
	detach context.CancelFunc
}

func (a *attachment) release() { a.detach() }

func (a *attachment) kill() { a.detach() }

func (a *attachment) ended() <-chan struct{} { return a.life.Done() }

func (a *attachment) cleanUp() error {
	_ = a.conn.Close()
	return errors.New("the host has detached from it")
}
