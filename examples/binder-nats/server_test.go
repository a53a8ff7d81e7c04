package main

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// testServer is a real NATS server on loopback, with its data in a temporary folder.
type testServer struct {
	*server.Server
	options server.Options
}

func startServer(t *testing.T) *testServer {
	s := &testServer{options: server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(),
		Username: "test", Password: "right", NoSigs: true,
	}}
	if err := s.start(); err != nil {
		t.Fatal(err)
	}
	s.options.Port = s.Addr().(*net.TCPAddr).Port
	t.Cleanup(s.stop)
	return s
}

func (s *testServer) url() string { return "nats://test:right@" + s.Addr().String() }

func (s *testServer) start() (err error) {
	if s.Server, err = server.NewServer(s.options.Clone()); err != nil {
		return err
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		return errors.New("the NATS server did not start")
	}
	return nil
}

func (s *testServer) stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

func (s *testServer) restart(context.Context) error {
	s.stop()
	return s.start()
}

func (s *testServer) cut(context.Context) error {
	clients, err := s.Connz(nil)
	if err != nil {
		return err
	}
	for _, client := range clients.Conns {
		_ = s.DisconnectClientByID(client.Cid) // It may have left by itself.
	}
	return nil
}
