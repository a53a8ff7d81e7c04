package client

import (
	"context"
	"time"

	"github.com/IBM/sarama"
)

// AskCoordinator sends a request about a group, until result accepts the answer.
func AskCoordinator[Q, R any](ctx context.Context, c *Cluster, group string, hold time.Duration,
	method func(*sarama.Broker, Q) (R, error), request Q, result func(R) sarama.KError,
) (response R, err error) {
	err = c.Retry(ctx, func() error {
		address, err := c.coordinator(ctx, group)
		if err != nil {
			return err
		}
		if response, err = Ask(ctx, c, Target{address, hold}, method, request); err == nil {
			err = Check(result(response), "group", group)
		}
		if Retriable(err) {
			c.ForgetCoordinator(group)
		}
		return err
	})
	return response, err
}

// KnownCoordinator returns the address of a group's coordinator, or "" if that must be looked up.
func (c *Cluster) KnownCoordinator(group string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.coordinators[group]
}

func (c *Cluster) coordinator(ctx context.Context, group string) (string, error) {
	if address := c.KnownCoordinator(group); address != "" {
		return address, nil
	}
	response, err := AskAny(ctx, c, (*sarama.Broker).FindCoordinator, &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: group})
	if err != nil {
		return "", err
	}
	if err := Check(response.Err, "group", group); err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.coordinators[group] = response.Coordinator.Addr()
	return response.Coordinator.Addr(), nil
}

// ForgetCoordinator has the next request look for it again.
func (c *Cluster) ForgetCoordinator(group string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.coordinators, group)
}
