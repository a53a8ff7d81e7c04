package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core"
)

// closeGrace is how long Close lets requests finish.
const closeGrace = 2 * time.Second

// Server serves a host's endpoints and page on an address of their own.
type Server struct {
	server *http.Server
	ended  chan error
}

// Listen serves [NewHandler] in the background until [Server.Close]. The address
// is host:port. A port alone, as "8080" or ":8080", means loopback: write
// "0.0.0.0:8080" for every interface. Any address but loopback needs a token.
func Listen(address string, host *core.Host, options Options) (*Server, error) {
	full := strings.TrimSpace(address)
	if !strings.Contains(full, ":") {
		full = ":" + full
	}
	name, port, err := net.SplitHostPort(full)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return nil, fmt.Errorf("the admin address %q must be a port or host:port, such as 8080 or 0.0.0.0:8080", address)
	}
	if name == "" || strings.EqualFold(name, "localhost") {
		name = "127.0.0.1"
	}
	full = net.JoinHostPort(name, port)
	if !isLoopback(full) {
		if options.Token == "" {
			return nil, fmt.Errorf("the admin address %s is open to other machines, so it needs a token: "+
				"set admin.Options.Token, or STREAMHOST_ADMIN_TOKEN for streamhost run", full)
		}
		options.Hosts = append(slices.Clip(options.Hosts), full)
	}
	handler, err := newHandler(host, options)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", full)
	if err != nil {
		return nil, fmt.Errorf("the admin address: %w", err)
	}
	s := &Server{ended: make(chan error, 1), server: &http.Server{
		Addr: listener.Addr().String(), Handler: handler,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
	}}
	go func() {
		defer close(s.ended)
		serving, stop := context.WithCancel(handler.inner.Quit())
		defer stop()
		go handler.recordHistory(serving)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.ended <- err
		}
	}()
	return s, nil
}

// URL is the address of the page, with the port that was chosen for port 0.
func (s *Server) URL() string { return "http://" + s.server.Addr + "/" }

// Close stops serving, after a moment for the requests under way. Call it after
// the host has shut down, so that probes are answered while it drains.
func (s *Server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	_ = s.server.Shutdown(ctx) // Close ends what is left
	return errors.Join(s.server.Close(), <-s.ended)
}
