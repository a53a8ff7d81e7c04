package dial_test

import (
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
	"github.com/streamhost/streamhost/sdk"
	"github.com/streamhost/streamhost/sdk/dial"
)

func TestParseURLShowsNoPassword(t *testing.T) {
	for _, password := range []string{"77/secret", "77?secret", "77#secret", "secret%zz", "secret/1"} {
		_, err := dial.ParseURL("url", "x://user:"+password+"@host:1", "x://host")
		if !errors.Is(err, sdk.ErrInvalid) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", password, err)
		}
	}
	_, err := dial.ParseURL("url", " x://user:a%2Fb@host:1/3", "x://host")
	testkit.Must(t, err)
}

func TestExplain(t *testing.T) {
	testkit.Must(t, dial.Explain("connect", nil, true))
	for cause, invalid := range map[error]bool{io.EOF: false, fs.ErrNotExist: true, &tls.CertificateVerificationError{Err: io.EOF}: true} {
		if err := dial.Explain("connect", cause, false); !errors.Is(err, cause) || errors.Is(err, sdk.ErrInvalid) != invalid {
			t.Errorf("got %v", err)
		}
	}
	testkit.WantError(t, dial.Explain("connect", io.EOF, true), sdk.ErrInvalid, "connect")
}

func TestSharedDialsOnlyWhenItMust(t *testing.T) {
	dials, live := 0, 2
	shared := dial.NewShared(func() (int, error) {
		if dials++; dials == 1 {
			return 0, io.EOF
		}
		return dials, nil
	}, func(conn int) bool { return conn >= live })
	shared.Close(func(int) { t.Error("closed what was never opened") })
	_, err := shared.Get(t.Context())
	testkit.WantError(t, err, io.EOF)
	for _, live = range []int{2, 2, 3, 3} {
		if conn, err := shared.Get(t.Context()); conn != live || err != nil {
			t.Errorf("got %d and %v, want %d", conn, err, live)
		}
	}
}
