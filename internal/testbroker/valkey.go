package testbroker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

const defaultValkeyVersion = "9.1.0"

// EnvRedisServer names an installed redis-server or valkey-server program to start instead.
const EnvRedisServer = "STREAMHOST_REDIS_SERVER"

// PrivateValkey starts a Valkey that belongs to the test and stops with it. It skips the test
// when [Rabbit] would, or when the server is not to be had on this machine.
func PrivateValkey(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvRabbit, StartValkey, opts)
}

// StartValkey installs Valkey if need be, and starts one node with an append-only file, whose Addr
// is a URL. If it is [Options.Secure], it speaks only TLS and asks for a client certificate.
func StartValkey(ctx context.Context, opts Options) (*Cluster, error) {
	server, err := valkeyServer(ctx, cmp.Or(opts.Version, defaultValkeyVersion))
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		ports, err := c.reservePorts(1)
		if err != nil {
			return err
		}
		n := &Node{Name: "valkey", HostPort: hostPort(ports[0]), config: filepath.Join(c.dir, "valkey.conf")}
		scheme, listener := "redis", "port "+ports[0]
		if opts.Secure {
			scheme = "rediss"
			listener = fmt.Sprintf("port 0\ntls-port %s\ntls-cert-file %[2]q\ntls-key-file %[2]q\ntls-ca-cert-file %q",
				ports[0], c.Certificates.server, c.Certificates.CA)
		}
		config := []string{
			"bind " + loopback, listener, "appendonly yes", `save ""`,
			"user default off ~* +@all", "user " + User + " on >" + Password + " ~* &* +@all",
		}
		n.Addr = scheme + "://" + User + ":" + Password + "@" + n.HostPort
		n.proc = &process{args: []string{server, n.config}, log: filepath.Join(c.dir, "valkey.log"), ready: "Ready to accept connections"}
		if err := writeLines(n.config, append(config, opts.Config...)...); err != nil {
			return err
		}
		c.add(n, nil)
		return startNodes(ctx, n)
	})
}

func valkeyServer(ctx context.Context, release string) (string, error) {
	if chosen := os.Getenv(EnvRedisServer); chosen != "" {
		return findProgram(chosen, "install it, or unset "+EnvRedisServer)
	}
	dir, err := installConda(ctx, "valkey", "valkey-server", release, "or install Redis (apt install redis-server) and set "+EnvRedisServer)
	return filepath.Join(dir, "bin", "valkey-server"), err
}
