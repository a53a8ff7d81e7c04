package login

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/streamhost/streamhost/internal/testkit"
)

func firstMessage(t *testing.T, p Properties, host string) (first string) {
	t.Helper()
	made, err := New(p, nil, slog.New(slog.DiscardHandler))
	testkit.Must(t, err)
	converse, err := made.Begin(t.Context(), host)
	testkit.Must(t, err)
	testkit.Must(t, converse(nil, func(message []byte) ([]byte, error) {
		first = string(message)
		return nil, nil
	}))
	return first
}

func TestExtensionsFollowTheToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	testkit.Must(t, os.WriteFile(path, []byte("opaque\n"), 0o600))
	got := firstMessage(t, Properties{
		Mechanism: "OAUTHBEARER", TokenURL: "file:" + path, JAAS: `M required extension_logicalCluster='lkc-1' extension_identityPoolId="pool-2";`,
	}, "")
	if want := "n,,\x01auth=Bearer opaque\x01identityPoolId=pool-2\x01logicalCluster=lkc-1\x01\x01"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheRegionIsInTheHostName(t *testing.T) {
	NewIAMSigner = func(IAM) IAMSigner {
		return func(_ context.Context, region string) (string, error) { return region, nil }
	}
	t.Cleanup(func() { NewIAMSigner = nil })
	for host, region := range map[string]string{
		"b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com":        "eu-west-1",
		"boot-abc123.c1.kafka-serverless.us-east-2.amazonaws.com": "us-east-2",
		"b-1.shop.abc123.c2.kafka.cn-north-1.amazonaws.com.cn":    "cn-north-1",
		"kafka.internal": "",
	} {
		if got := firstMessage(t, Properties{Mechanism: "AWS_MSK_IAM"}, host); got != "n,,\x01auth=Bearer "+region+"\x01\x01" {
			t.Errorf("%s gives %q", host, got)
		}
	}
}
