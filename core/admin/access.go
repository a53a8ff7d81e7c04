package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const minTokenLength = 16

// proxyHeaders show that a loopback connection carries someone else's request.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// access decides who may do what.
type access struct {
	// digest is the token's, so that comparing does not reveal its length. It is nil without a token.
	digest  []byte
	hosts   []string
	origins http.CrossOriginProtection
}

func newAccess(options Options) (*access, error) {
	a := &access{}
	switch token := strings.TrimSpace(options.Token); {
	case options.Token == "" && len(options.Hosts) > 0:
		return nil, errors.New("admin host names need a token, since other machines can use them")
	case options.Token == "":
	case len(token) < minTokenLength || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, fmt.Errorf("the admin token must be at least %d printable ASCII characters without spaces; "+
			"openssl rand -hex 32 makes one", minTokenLength)
	default:
		a.digest = digestOf(token)
	}
	for _, host := range options.Hosts {
		host = strings.TrimSpace(host)
		if host == "" || strings.ContainsAny(host, "/* ") {
			return nil, fmt.Errorf("the admin host %q must be a plain name, such as orders.example.com", host)
		}
		a.hosts = append(a.hosts, hostName(host))
	}
	return a, nil
}

func digestOf(token string) []byte {
	digest := sha256.Sum256([]byte(token))
	return digest[:]
}

// checkSite refuses what another web site can make a browser do: write here, or
// read from here after pointing its own name at this address.
func (a *access) checkSite(r *http.Request) error {
	name := hostName(r.Host)
	if _, err := netip.ParseAddr(name); err != nil && name != "" && name != "localhost" && !slices.Contains(a.hosts, name) {
		return fmt.Errorf("%q is not a name of this server; use its IP address, or add the name to admin.Options.Hosts or --admin-host", name)
	}
	return a.origins.Check(r)
}

func (a *access) allows(r *http.Request) bool {
	if a.digest == nil {
		return isLocal(r)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(digestOf(strings.TrimSpace(token)), a.digest) == 1
}

func (a *access) restrict(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case a.allows(r):
			next(w, r)
		case a.digest == nil:
			fail(w, http.StatusForbidden, errors.New("without a token, only direct requests to a loopback listener are served; "+
				"set admin.Options.Token, or STREAMHOST_ADMIN_TOKEN for streamhost run"))
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="streamhost"`)
			fail(w, http.StatusUnauthorized, errors.New("the token is missing or wrong; send it in the Authorization header, after Bearer"))
		}
	}
}

// isLocal reports whether a request began on this machine. On a server that
// listens publicly none counts, since a proxy or sidecar may have passed it on.
func isLocal(r *http.Request) bool {
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.Addr != "" && !isLoopback(server.Addr) {
		return false
	}
	local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return ok && isLoopback(local.String()) && isLoopback(r.RemoteAddr) && isLoopback(r.Host) &&
		!slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header[name] != nil })
}

func isLoopback(address string) bool {
	name := hostName(address)
	ip, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && ip.IsLoopback()
}

// hostName takes the name from host or host:port.
func hostName(address string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: address}).Hostname(), "."))
}
