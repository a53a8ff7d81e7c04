package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/streamhost/streamhost/sdk/wake"
)

// tokenCheck bounds a wait for the next token, which a refusal on another connection may bring forward.
const tokenCheck = 5 * time.Second

var errNoToken = errors.New("cannot log in to RabbitMQ")

// logInWithToken names no user, since the broker takes that from the token.
func (c *Client) logInWithToken(ctx context.Context, purpose, address string) (*Conn, error) {
	token, err := c.broker.tokens.Get(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoToken, err)
	}
	conn, err := c.dialAddress(ctx, purpose, address, login{password: token})
	if errors.Is(err, errLogin) {
		c.broker.tokens.Refused()
	}
	if err == nil {
		go conn.renewToken(token)
	}
	return conn, err
}

// renewToken gives the broker each new token on the open connection, until that ends.
func (c *Conn) renewToken(token string) {
	ctx, cancel := context.WithCancel(c.client.life)
	defer cancel()
	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		_ = CloseReason(closed)
		cancel()
	}()
	tokens, log := c.client.broker.tokens, c.client.Log
	for {
		// The first round catches a renewal that came during the handshake.
		next, err := tokens.Get(ctx)
		if err == nil && next != token {
			token, err = next, c.UpdateSecret(next, "the token was renewed")
		}
		if err != nil {
			if ctx.Err() == nil {
				log.Warn("cannot renew the token of a connection", "address", c.Address, "error", err)
				c.close(ctx) // an old broker would leave it open, and useless
			}
			return
		}
		if !wake.Sleep(ctx, min(tokens.UntilDue(), tokenCheck)) {
			return
		}
	}
}
