package client

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/IBM/sarama"

	"github.com/streamhost/streamhost/plugins/kafka/internal/login"
)

// The requests are sent here, since sarama hides when a session ends and renews it only before its own requests.
const saslHandshakeKey, saslAuthenticateKey, saslVersion = 17, 36, 1

var (
	errNoCredentials = errors.New("cannot log in")
	errNotSASL       = sarama.PacketDecodingError{Info: "it is not that of a login"}
)

// credentials returns nil if the protocol has no SASL.
func (c *Cluster) credentials(ctx context.Context, address string) (login.Conversation, error) {
	if c.login == nil {
		return nil, nil
	}
	conversation, err := c.login.Begin(ctx, hostOf(address))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoCredentials, err)
	}
	return conversation, nil
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

// logIn authenticates a connection, for the first time or again.
func (c *Cluster) logIn(cn *conn, converse login.Conversation) error {
	order, began := binary.BigEndian, time.Now()
	mechanism := append(order.AppendUint16(nil, uint16(len(c.login.Mechanism))), c.login.Mechanism...)
	answer, err := transmit(cn.stream, c.frame(saslHandshakeKey, saslVersion, mechanism))
	if err != nil {
		return err
	}
	if code := sarama.KError(order.Uint16(answer[4:])); code != sarama.ErrNoError {
		return code
	}
	return converse(cn.Broker, func(message []byte) ([]byte, error) {
		answer, err := transmit(cn.stream, c.frame(saslAuthenticateKey, saslVersion, append(order.AppendUint32(nil, uint32(len(message))), message...)))
		if err != nil {
			return nil, err
		}
		// After the correlation id come a code, a reason that may be null, the mechanism's bytes, and the session's life.
		code, reasonEnd := sarama.KError(order.Uint16(answer[4:])), 8+max(0, int(int16(order.Uint16(answer[6:]))))
		if len(answer) < reasonEnd+4+8 {
			return nil, errNotSASL
		}
		if code != sarama.ErrNoError {
			return nil, fmt.Errorf("%w: %.200q", code, answer[8:reasonEnd])
		}
		cn.renewAt = time.Time{}
		if life := time.Duration(min(order.Uint64(answer[len(answer)-8:]), 1<<40)) * time.Millisecond; life > 0 {
			cn.renewAt = began.Add(life / 5 * 3) // by when there is a new token
		}
		return answer[reasonEnd+4 : len(answer)-8], nil
	})
}

func (cn *conn) loginDue() bool { return !cn.renewAt.IsZero() && !time.Now().Before(cn.renewAt) }

// renewed logs a connection in again if its session is near its end, since the broker would hang up
// on the next request. If that fails it returns nil, and the request can go on a new connection.
func (c *Cluster) renewed(ctx context.Context, cn *conn) *conn {
	if cn == nil || !cn.loginDue() {
		return cn
	}
	ctx, cancel := context.WithTimeout(ctx, c.DialTimeout)
	defer cancel()
	err := cn.do(ctx, func(*sarama.Broker) error {
		conversation, err := c.credentials(ctx, cn.Addr())
		if err != nil {
			return err
		}
		return c.logIn(cn, conversation)
	})
	if err != nil {
		return nil
	}
	return cn
}
