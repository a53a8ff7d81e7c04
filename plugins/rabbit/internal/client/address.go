package client

import (
	"cmp"
	"encoding/json"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/streamhost/streamhost/plugins/rabbit/internal/config"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/credential"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// broker is where and how to connect.
type broker struct {
	addresses []string
	// logins are tried in turn. An address has two if it may be URL-encoded.
	logins []login
	vhost  string
	// tokens replace the logins, unless nil.
	tokens *credential.Cache[string]
	// certificates is nil without TLS.
	certificates *keystore.Reloader
	stores       keystore.Stores
	// addressFrom and loginFrom name the settings that errors send users to.
	addressFrom, loginFrom string
}

type login struct{ username, password string }

// decoded undoes URL encoding, where that is possible.
func (l login) decoded() login {
	for _, part := range []*string{&l.username, &l.password} {
		if plain, err := url.PathUnescape(*part); err == nil {
			*part = plain
		}
	}
	return l
}

// address is one entry of the addresses option.
type address struct {
	host, port, vhost  string
	username, password *string
	secure             bool
}

func newBroker(settings sdk.Config, o *config.Binder) (*broker, error) {
	b := &broker{
		vhost:       cmp.Or(o.VirtualHost, "/"),
		addressFrom: "spring.rabbitmq.addresses", loginFrom: "spring.rabbitmq.username and spring.rabbitmq.password",
	}
	var entries []address
	var err error
	if !o.OverrideCloud {
		if entries, err = boundService(os.Getenv("VCAP_SERVICES"), settings.Name); err != nil {
			return nil, err
		}
	}
	bound := entries != nil
	switch {
	case bound:
		b.addressFrom = "the service in VCAP_SERVICES, or set override-cloud-connectors=true"
	case len(o.Addresses) > 0:
		if entries, err = parseAddresses(o.Addresses, b.addressFrom); err != nil {
			return nil, err
		}
	case strings.ContainsAny(o.Host, "/@"):
		return nil, config.Invalid("spring.rabbitmq.host takes a host name; put a URL in spring.rabbitmq.addresses")
	case o.Port < 0 || o.Port > 65535:
		return nil, config.Invalid("spring.rabbitmq.port must be from 1 to 65535")
	default:
		b.addressFrom = "spring.rabbitmq.host and spring.rabbitmq.port"
		entries = []address{{host: strings.Trim(o.Host, "[] ")}}
		if o.Port != 0 {
			entries[0].port = strconv.Itoa(o.Port)
		}
	}
	first := entries[0]
	given := login{config.ValueOr(first.username, o.Username), config.ValueOr(first.password, o.Password)}
	b.logins = []login{given}
	if first.password != nil {
		b.loginFrom = "the user and password in " + b.addressFrom
		// A service's URIs are encoded. Spring takes its addresses as they stand, and other clients do not.
		if bound {
			b.logins = nil
		}
		b.logins = slices.Compact(append(b.logins, given.decoded()))
	}
	b.vhost = cmp.Or(first.vhost, b.vhost)

	port := "5672"
	if o.SSL.Wanted() || slices.ContainsFunc(entries, func(a address) bool { return a.secure }) {
		port = "5671"
		if b.stores, err = o.SSL.Stores(settings.Options); err != nil {
			return nil, err
		}
		if b.certificates, err = b.stores.Open(settings.Logger); err != nil {
			return nil, err
		}
	}
	if b.tokens, err = o.OAuth.Tokens(settings); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		b.addresses = append(b.addresses, net.JoinHostPort(entry.host, cmp.Or(entry.port, port)))
	}
	if len(o.Nodes) > 0 && (len(o.Nodes) != len(entries) || len(o.AdminAddresses) == 0) {
		return nil, config.Invalid("nodes needs admin-addresses, and one name for each of spring.rabbitmq.addresses")
	}
	return b, nil
}

func parseAddresses(texts []string, source string) ([]address, error) {
	var entries []address
	for i, text := range texts {
		entry, ok := parseAddress(text)
		if !ok {
			// The text may hold a password, so it is not quoted.
			return nil, config.Invalid("entry %d of %s is not of the form [amqp[s]://][user:password@]host[:port][/vhost]", i+1, source)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// parseAddress takes the user and password as they stand, as Spring does.
func parseAddress(text string) (entry address, ok bool) {
	text, entry.secure = strings.CutPrefix(strings.TrimSpace(text), "amqps://")
	text = strings.TrimPrefix(text, "amqp://")
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		username, password, hasPassword := strings.Cut(text[:at], ":")
		if hasPassword && strings.HasPrefix(password, "//") && strings.Contains(password, ":") {
			return entry, false // another scheme
		}
		entry.username, text = &username, text[at+1:]
		if hasPassword {
			entry.password = &password
		}
	}
	parsed, err := url.Parse("//" + text)
	if err != nil || parsed.Hostname() == "" || parsed.RawQuery != "" || strings.HasSuffix(parsed.Host, ":") {
		return entry, false
	}
	entry.host, entry.port, entry.vhost = parsed.Hostname(), parsed.Port(), strings.TrimPrefix(parsed.Path, "/")
	_, err = strconv.ParseUint(cmp.Or(entry.port, "0"), 10, 16)
	return entry, err == nil
}

// boundService returns the addresses of the RabbitMQ service that Cloud Foundry
// has bound, if any. Of several it takes the one named like the binder.
func boundService(services, binderName string) ([]address, error) {
	if strings.TrimSpace(services) == "" {
		return nil, nil
	}
	var byLabel map[string][]struct {
		Name        string
		Credentials struct{ URI, URL, URIs any }
	}
	if json.Unmarshal([]byte(services), &byLabel) != nil {
		return nil, config.Invalid("VCAP_SERVICES is not a JSON object of services; correct it, or set override-cloud-connectors=true")
	}
	found := map[string][]string{}
	for _, service := range slices.Concat(slices.Collect(maps.Values(byLabel))...) {
		uris, _ := service.Credentials.URIs.([]any)
		if len(uris) == 0 {
			uris = []any{service.Credentials.URI, service.Credentials.URL}
		}
		for _, uri := range uris {
			if text, _ := uri.(string); strings.HasPrefix(text, "amqp://") || strings.HasPrefix(text, "amqps://") {
				found[service.Name] = append(found[service.Name], text)
			}
		}
	}
	names := slices.Sorted(maps.Keys(found))
	switch {
	case len(names) == 0:
		return nil, nil
	case len(names) == 1:
		binderName = names[0]
	case found[binderName] == nil:
		return nil, config.Invalid("VCAP_SERVICES has several RabbitMQ services (%s); name the binder after one, "+
			"or set override-cloud-connectors=true", strings.Join(names, ", "))
	}
	return parseAddresses(found[binderName], "the service's URIs in VCAP_SERVICES")
}
