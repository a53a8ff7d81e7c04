package credential_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamhost/streamhost/internal/testbroker"
	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/credential"
	"github.com/streamhost/streamhost/sdk/keystore"
)

var quiet = slog.New(slog.DiscardHandler)

func TestACredentialServesWhileRenewalsFailOrHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		var hang, fail atomic.Bool
		errDown := errors.New("down")
		cache := credential.Cache[int32]{Log: quiet, Fetch: func(ctx context.Context) (int32, time.Time, error) {
			time.Sleep(time.Millisecond)
			if hang.Load() {
				<-ctx.Done()
			}
			if fail.Load() {
				return 0, time.Time{}, errDown
			}
			return fetches.Add(1), time.Now().Add(time.Hour), nil
		}}
		want := func(after time.Duration, number int32) {
			t.Helper()
			time.Sleep(after)
			began := time.Now()
			if got, err := cache.Get(t.Context()); got != number || err != nil || time.Since(began) > time.Second {
				t.Errorf("got %d, %v after %v; want %d", got, err, time.Since(began), number)
			}
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { want(0, 1) })
		}
		callers.Wait()
		want(29*time.Minute, 1)
		want(2*time.Minute, 2)
		cache.Refused()
		want(0, 3)
		fail.Store(true)
		want(31*time.Minute, 3)
		hang.Store(true)
		want(28*time.Minute, 3)
		time.Sleep(2 * time.Minute)
		_, err := cache.Get(t.Context())
		testkit.WantError(t, err, errDown)
		hang.Store(false)
		fail.Store(false)
		_, err = cache.Get(t.Context())
		testkit.WantError(t, err, errDown) // without another request
		want(2*time.Second, 4)
	})
}

func TestTokenErrorsNameTheSetting(t *testing.T) {
	certificates, err := testbroker.NewCertificates(t.TempDir())
	testkit.Must(t, err)
	server, down, stale := testbroker.NewTokenServer(t, certificates, time.Hour), testbroker.NewTokenServer(t, certificates, time.Hour), testbroker.NewTokenServer(t, certificates, -time.Hour)
	down.Down.Store(true)
	moved := httptest.NewServer(http.RedirectHandler(server.URL, http.StatusTemporaryRedirect))
	defer moved.Close()
	for name, c := range map[string]struct {
		change  func(*credential.OAuth)
		invalid bool
		mention string
	}{
		"secret":    {func(o *credential.OAuth) { o.ClientSecret = "h1dden" }, true, "the.client"},
		"no secret": {func(o *credential.OAuth) { o.ClientSecret = "" }, true, "the.client"},
		"path":      {func(o *credential.OAuth) { o.URL += "s?key=h1dden" }, true, "the.url"},
		"no URL":    {func(o *credential.OAuth) { o.URL = "h1dden" }, true, "the.url"},
		"redirect":  {func(o *credential.OAuth) { o.URL = moved.URL }, true, "status 307"},
		"untrusted": {func(o *credential.OAuth) { o.TLS.Trust.Location = "" }, true, "the.trust"},
		"down":      {func(o *credential.OAuth) { o.URL = down.URL }, false, "the.url"},
		"expired":   {func(o *credential.OAuth) { o.URL = stale.URL }, false, "clock"},
	} {
		t.Run(name, func(t *testing.T) {
			source := credential.OAuth{
				URL: server.URL, ClientID: testbroker.User, ClientSecret: testbroker.Password, URLSetting: "the.url", ClientSetting: "the.client",
				TLS: keystore.Stores{Trust: keystore.Store{Setting: "the.trust", Location: certificates.CA}},
			}
			c.change(&source)
			tokens, err := source.Tokens(quiet)
			if err == nil {
				_, err = tokens.Get(t.Context())
			}
			testkit.WantError(t, err, nil, c.mention)
			if errors.Is(err, sdk.ErrInvalid) != c.invalid || strings.Contains(err.Error(), "h1dden") {
				t.Errorf("the wrong kind of error, or one with a secret: %v", err)
			}
		})
	}
}
