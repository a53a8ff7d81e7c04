package faultproxy

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connected returns a proxy, and both ends of a connection through it.
func connected(t *testing.T) (p *Proxy, client, broker net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p, err = Listen("", listener.Addr().String())
	check(t, err)
	client, err = net.Dial("tcp", p.Addr())
	check(t, err)
	broker, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() { p.Close(); _, _, _ = listener.Close(), client.Close(), broker.Close() })
	say(t, client, "a")
	hears(t, broker, "a")
	return p, client, broker
}

func say(t *testing.T, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	check(t, err)
}

func hears(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	check(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

// ends reports whether a connection, on which no data may come, closes within a time.
func ends(t *testing.T, conn net.Conn, within time.Duration) bool {
	t.Helper()
	check(t, conn.SetReadDeadline(time.Now().Add(within)))
	_, err := conn.Read(make([]byte, 1))
	if err == nil {
		t.Fatal("data came")
	}
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

const moment = 50 * time.Millisecond

func TestHoldLosesNothingUnlessCut(t *testing.T) {
	p, client, broker := connected(t)
	p.Impair(Fault{Hold: true})
	say(t, client, "held")
	if ends(t, broker, moment) {
		t.Fatal("the connection ended")
	}
	p.Impair(Fault{})
	hears(t, broker, "held")
	p.Impair(Fault{Hold: true})
	say(t, client, "lost")
	p.Cut()
	if !ends(t, broker, time.Minute) || !ends(t, client, time.Minute) || p.OpenAmong(p.Accepted()) != 0 {
		t.Error("the connection outlived a cut")
	}
}

func TestDropsOneDirection(t *testing.T) {
	p, client, broker := connected(t)
	p.Impair(Fault{DropAnswers: true})
	say(t, broker, "answer")
	say(t, client, "request")
	hears(t, broker, "request")
	if ends(t, client, moment) || p.Carried() != len("arequest") {
		t.Errorf("the connection ended, or %d bytes are miscounted", p.Carried())
	}
}

func TestHalfOpen(t *testing.T) {
	p, client, broker := connected(t)
	p.CutClientSide()
	if !ends(t, client, time.Minute) || ends(t, broker, moment) {
		t.Error("not just the client's side ended")
	}
	p, client, broker = connected(t)
	p.CutBrokerSide()
	if !ends(t, broker, time.Minute) || ends(t, client, moment) {
		t.Error("not just the broker's side ended")
	}
}

func TestLatencyKeepsOrderAndPassesOnAClose(t *testing.T) {
	p, client, broker := connected(t)
	p.Impair(Fault{Latency: 2 * moment, Jitter: moment})
	sent := time.Now()
	say(t, client, "one")
	say(t, client, "two")
	check(t, client.Close())
	hears(t, broker, "onetwo")
	if time.Since(sent) < moment || !ends(t, broker, time.Minute) {
		t.Error("the data was early, or the close never came")
	}
}
