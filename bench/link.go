package main

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/streamhost/streamhost/bench/internal/work"
)

// connect starts a link that adds the contestant's round trip, and returns its address.
func (p *place) connect(c contestant) (string, error) {
	broker := c.Address
	if u, err := url.Parse(broker); err == nil && u.Host != "" {
		broker = u.Host
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	p.add(listener.Close)
	// These open hundreds of channels one after another, so their delay begins halfway through the warm-up.
	if manyChannels := c.Broker == work.Rabbit && c.Callers > 1 && c.Client != cdk; !manyChannels {
		p.delay.Store(int64(c.RoundTrip / 2))
	}
	own := listener.Addr().String()
	requests, answers := bytes.Clone, bytes.Clone
	if c.Broker == work.Kafka {
		theirs, ours := advertised(broker), advertised(own)
		answers = func(data []byte) []byte { return bytes.ReplaceAll(data, theirs, ours) }
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", broker)
			if err != nil {
				_ = near.Close()
				continue
			}
			go p.carry(far, near, requests)
			go p.carry(near, far, answers)
		}
	}()
	return strings.Replace(c.Address, broker, own, 1), nil
}

// advertised is an address as Kafka tells it to clients, which would then go around the link.
func advertised(address string) []byte {
	parsed, _ := netip.ParseAddrPort(address)
	return binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port()))
}

// carry delays a copy of everything that is read, without limiting how much is under way.
func (p *place) carry(to, from net.Conn, copyOf func([]byte) []byte) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	line := make(chan chunk, 4096)
	defer close(line)
	go func() {
		defer to.Close()
		for c := range line {
			work.SleepUntil(c.due)
			_, _ = to.Write(c.data) // the other direction sees a broken connection
		}
	}()
	for buffer := make([]byte, 256<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		line <- chunk{copyOf(buffer[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
	}
}
