package credential

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/keystore"
)

// unstatedLife is assumed of a token that does not say when it expires.
const unstatedLife = 5 * time.Minute

// OAuth says how to get access tokens with OAuth 2's client credentials.
type OAuth struct {
	// URL is the token endpoint, or a file: URL of a token that something else renews.
	URL                    string
	ClientID, ClientSecret string
	// Scope is a list with blanks between its items.
	Scope string
	// Parameters are further fields of the request, such as an audience.
	Parameters map[string]string
	// TLS is for the endpoint.
	TLS keystore.Stores
	// URLSetting and ClientSetting name the options behind URL, and behind the client's id and secret, for errors.
	URLSetting, ClientSetting string
}

// Tokens checks the settings, and asks for no token yet. Errors that only a change of
// configuration can cure, its own and the cache's, wrap [sdk.ErrInvalid].
func (o OAuth) Tokens(log *slog.Logger) (*Cache[string], error) {
	endpoint, err := url.Parse(o.URL)
	switch {
	case err == nil && endpoint.Scheme == "file":
		return &Cache[string]{Log: log, Fetch: o.readFile}, nil
	case err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http":
		return nil, fmt.Errorf("%w: set %s to the token server's https: URL, or to a token's file: URL", sdk.ErrInvalid, o.URLSetting)
	case o.ClientID == "" || o.ClientSecret == "" && o.TLS.Key.Location == "":
		return nil, fmt.Errorf("%w: set %s", sdk.ErrInvalid, o.ClientSetting)
	}
	stores, err := o.TLS.Open(log)
	if err != nil {
		return nil, err
	}
	request := &clientcredentials.Config{
		ClientID: o.ClientID, ClientSecret: o.ClientSecret, TokenURL: o.URL, Scopes: strings.Fields(o.Scope), EndpointParams: url.Values{},
	}
	for name, value := range o.Parameters {
		request.EndpointParams.Set(name, value)
	}
	return &Cache[string]{Log: log, Fetch: func(ctx context.Context) (string, time.Time, error) {
		token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: stores.Config(), DisableKeepAlives: true},
			// The secret goes to no other address.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}))
		if err != nil {
			return "", time.Time{}, o.explain(endpoint.Host, err)
		}
		return o.withExpiry(token.AccessToken, token.Expiry)
	}}, nil
}

func (o OAuth) readFile(context.Context) (string, time.Time, error) {
	text, err := keystore.Read(o.URL)
	if err != nil {
		return "", time.Time{}, fmt.Errorf("%s: %w", o.URLSetting, err)
	}
	return o.withExpiry(strings.TrimSpace(string(text)), time.Time{})
}

// withExpiry takes the earlier of what the server said and a JWT's own claim, by which brokers go.
func (o OAuth) withExpiry(token string, expiry time.Time) (string, time.Time, error) {
	var claims struct{ Exp float64 }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // a token need not be a JWT
	}
	claimed := time.Unix(int64(claims.Exp), 0)
	switch {
	case claims.Exp > 0 && (expiry.IsZero() || claimed.Before(expiry)):
		expiry = claimed
	case expiry.IsZero():
		expiry = time.Now().Add(unstatedLife)
	}
	if time.Now().After(expiry) {
		return "", expiry, fmt.Errorf("the token from %s expired at %s; check what renews it, and this machine's clock", o.URLSetting, expiry.Format(time.RFC3339))
	}
	return token, expiry, nil
}

// explain quotes neither the URL nor the answer's body, since either may hold a secret.
func (o OAuth) explain(host string, err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w: the certificate of the token server at %s is not trusted (%w); check %s", sdk.ErrInvalid, host, err, o.TLS.Trust.Setting)
	}
	answer, answered := errors.AsType[*oauth2.RetrieveError](err)
	if !answered {
		return fmt.Errorf("no token from %s (%w); start the server, or check %s", host, err, o.URLSetting)
	}
	status := answer.Response.StatusCode
	said := strings.TrimSpace(fmt.Sprintf("status %d %.40s", status, answer.ErrorCode))
	switch {
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return fmt.Errorf("no token from %s (%s), which %s names", host, said, o.URLSetting)
	case answer.ErrorCode != "" || status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: the token server at %s refused the client (%s); check %s, and the scope", sdk.ErrInvalid, host, said, o.ClientSetting)
	default:
		return fmt.Errorf("%w: no token from %s (%s); check %s", sdk.ErrInvalid, host, said, o.URLSetting)
	}
}
