package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const locateTimeout = 2 * time.Second

// Nearest returns a consuming connection to the node that holds a queue, which saves
// the cluster a hop. Any node will do when the management API cannot tell.
func (c *Client) Nearest(ctx context.Context, queue string) (*Conn, error) {
	if len(c.local) < 2 {
		return c.Consuming(ctx)
	}
	for i, base := range c.Options.AdminAddresses {
		node, err := c.nodeOf(ctx, base, queue)
		if at := slices.Index(c.Options.Nodes, node); err == nil && at >= 0 {
			return c.local[at].get(ctx)
		}
		c.Log.Info("an entry of admin-addresses did not name one of nodes", "entry", i+1, "queue", queue, "node", node, "error", err)
	}
	return c.Consuming(ctx)
}

func (c *Client) nodeOf(ctx context.Context, base, queue string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	base = strings.TrimSuffix(strings.TrimSuffix(base, "/"), "/api")
	target := base + "/api/queues/" + url.PathEscape(c.broker.vhost) + "/" + url.PathEscape(queue)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return "", errors.New("not a URL")
	}
	if login := request.URL.User; login != nil {
		password, _ := login.Password()
		request.SetBasicAuth(login.Username(), password)
	} else if c.broker.tokens != nil {
		token, err := c.broker.tokens.Get(ctx)
		if err != nil {
			return "", err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	} else {
		own := c.broker.logins[c.accepted.Load()]
		request.SetBasicAuth(own.username, own.password)
	}
	// A bare transport follows no redirect, so the password goes nowhere else.
	transport := &http.Transport{TLSClientConfig: c.tlsConfig(), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", errors.New(response.Status)
	}
	var info struct{ Node string }
	err = json.NewDecoder(io.LimitReader(response.Body, 16<<20)).Decode(&info)
	return info.Node, err
}
