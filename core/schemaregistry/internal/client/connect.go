package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/streamhost/streamhost/internal/serde"
	"github.com/streamhost/streamhost/sdk/keystore"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswer      = 8 << 20
)

// New checks the settings, and makes no request.
func New(s serde.Connection) (*Client, error) {
	var addresses []string
	var user *url.Userinfo
	for address := range strings.SplitSeq(s.URL, ",") {
		u, err := url.Parse(strings.TrimSpace(address))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery+u.Fragment != "" || strings.Contains(u.Path, "@") {
			return nil, errors.New("schema.registry.url: want addresses such as https://host:8081, with commas between them; a login is best put in basic.auth.user.info")
		}
		user, u.User = cmp.Or(user, u.User), nil
		addresses = append(addresses, u.String())
	}
	stores, err := openStores(s)
	if err != nil {
		return nil, err
	}
	web := &http.Client{Timeout: requestTimeout, Transport: transport{stores, s.Identification != ""}}
	c := &Client{address: strings.Join(addresses, ",")}
	var login sr.ClientOpt
	if c.login, login, err = chooseLogin(s, user, web); err != nil {
		return nil, err
	}
	c.api, err = sr.NewClient(sr.URLs(addresses...), sr.HTTPClient(web), sr.UserAgent("streamhost"), login)
	return c, err
}

// transport makes a connection for each request, with the certificates of the moment, and bounds the size of answers.
type transport struct {
	stores         *keystore.Reloader
	checksHostName bool
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	config := t.stores.Config()
	if !t.checksHostName {
		keystore.SkipHostName(config)
	}
	once := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}
	response, err := once.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}

// chooseLogin also names the settings that it has taken.
func chooseLogin(s serde.Connection, inURL *url.Userinfo, web *http.Client) (string, sr.ClientOpt, error) {
	bearer := func(tokens oauth2.TokenSource) sr.ClientOpt {
		return sr.PreReq(func(request *http.Request) error {
			token, err := tokens.Token()
			if err != nil {
				return err
			}
			token.SetAuthHeader(request)
			for name, value := range map[string]string{"Target-Sr-Cluster": s.Cluster, "Confluent-Identity-Pool-Id": s.IdentityPool} {
				if value != "" {
					request.Header.Set(name, value)
				}
			}
			return nil
		})
	}
	switch {
	case s.BearerSource == "OAUTHBEARER" || s.BearerSource == "" && s.TokenURL != "":
		if s.TokenURL == "" || s.ClientID == "" {
			return "", nil, errors.New("OAUTHBEARER needs bearer.auth.issuer.endpoint.url, bearer.auth.client.id and bearer.auth.client.secret")
		}
		config := clientcredentials.Config{ClientID: s.ClientID, ClientSecret: s.ClientSecret, TokenURL: s.TokenURL, Scopes: strings.Fields(s.Scope)}
		return "bearer.auth.client.id and bearer.auth.client.secret", bearer(config.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, web))), nil
	case s.Token != "":
		return "bearer.auth.token", bearer(oauth2.StaticTokenSource(&oauth2.Token{AccessToken: strings.TrimSpace(s.Token)})), nil
	case s.UserInfo != "" && (s.BasicSource != "URL" || inURL == nil):
		name, password, ok := strings.Cut(s.UserInfo, ":")
		if !ok {
			return "", nil, errors.New("basic.auth.user.info: want KEY:SECRET")
		}
		return "basic.auth.user.info", sr.BasicAuth(name, password), nil
	case inURL != nil:
		password, _ := inURL.Password()
		return "the login in schema.registry.url", sr.BasicAuth(inURL.Username(), password), nil
	}
	return "", sr.PreReq(nil), nil
}

func openStores(s serde.Connection) (*keystore.Reloader, error) {
	return keystore.Stores{
		Trust: keystore.Store{Setting: "schema.registry.ssl.truststore", Location: cmp.Or(s.TrustLocation, s.TrustCertificates), Password: s.TrustPassword},
		Key: keystore.Store{
			Setting: "schema.registry.ssl.keystore", Location: cmp.Or(s.KeyLocation, s.Chain), PrivateKey: s.PrivateKey,
			Password: s.StorePassword, KeyPassword: s.KeyPassword,
		},
	}.Open(slog.Default())
}
