package rabbit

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

// slotFor picks the connection to the node that holds a queue, which saves the
// cluster a hop. Any node will do when the management API cannot tell.
func (b *binder) slotFor(ctx context.Context, queue string) *slot {
	if len(b.local) < 2 {
		return b.consuming
	}
	for i, base := range b.options.AdminAddresses {
		node, err := b.nodeOf(ctx, base, queue)
		if at := slices.Index(b.options.Nodes, node); err == nil && at >= 0 {
			return b.local[at]
		}
		b.log.Info("an entry of admin-addresses did not name one of nodes", "entry", i+1, "queue", queue, "node", node, "error", err)
	}
	return b.consuming
}

func (b *binder) nodeOf(ctx context.Context, base, queue string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	base = strings.TrimSuffix(strings.TrimSuffix(base, "/"), "/api")
	target := base + "/api/queues/" + url.PathEscape(b.broker.vhost) + "/" + url.PathEscape(queue)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return "", errors.New("not a URL")
	}
	if login := request.URL.User; login != nil {
		password, _ := login.Password()
		request.SetBasicAuth(login.Username(), password)
	} else {
		request.SetBasicAuth(b.broker.username, b.broker.password)
	}
	// A bare transport follows no redirect, so the password goes nowhere else.
	transport := &http.Transport{TLSClientConfig: b.broker.tls.Clone(), DisableKeepAlives: true}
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
