// Package interpose puts the fault proxy between a binder and its broker.
package interpose

import (
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/streamhost/streamhost/internal/faultproxy"
	"github.com/streamhost/streamhost/sdk"
)

var hostAndPort = regexp.MustCompile(`(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d+`)

// Proxy starts a proxy to the address in an option, and returns options that lead through it.
func Proxy(options sdk.Options, name, listen string) (*faultproxy.Proxy, sdk.Options, error) {
	key := name
	if options[key] == "" && options[name+"[1]"] == "" {
		key += "[0]"
	}
	value := options[key]
	// What comes before the @ is a login, which may look like an address.
	login := strings.LastIndexByte(value, '@') + 1
	found := hostAndPort.FindAllString(value[login:], -1)
	if len(found) != 1 || len(hostAndPort.FindAllString(value, -1)) > 1 && strings.Contains(value, ",") {
		return nil, nil, fmt.Errorf("the proxy needs the option %q to be set, and to hold one address with its port, such as localhost:1234", name)
	}
	proxy, err := faultproxy.Listen(listen, found[0])
	if err != nil {
		return nil, nil, fmt.Errorf("start the proxy: %w", err)
	}
	options = maps.Clone(options)
	options[key] = value[:login] + strings.Replace(value[login:], found[0], proxy.Addr(), 1)
	return proxy, options, nil
}
