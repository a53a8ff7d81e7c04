package testbroker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const defaultNATSVersion = "2.15.3"

// The account that NATS and Valkey servers ask for. It is part of [Node.Addr].
const (
	User     = "tester"
	Password = "throw-away-password"
)

// PrivateNATS starts a NATS server with JetStream that belongs to the test and stops with it.
// It skips the test when [Rabbit] would.
func PrivateNATS(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvRabbit, StartNATS, opts)
}

// StartNATS builds the server from its Go module if need be, and starts one node, whose Addr is a
// URL. If it is [Options.Secure], it speaks only TLS and asks for a client certificate.
func StartNATS(ctx context.Context, opts Options) (*Cluster, error) {
	release := cmp.Or(opts.Version, defaultNATSVersion)
	bin, err := install(ctx, "nats-"+release, func(dir string) error {
		_, err := runTool(ctx, append(os.Environ(), "GOBIN="+dir), "go", "install", "github.com/nats-io/nats-server/v2@v"+release)
		return err
	})
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		ports, err := c.reservePorts(1)
		if err != nil {
			return err
		}
		n := &Node{Name: "nats", HostPort: hostPort(ports[0]), config: filepath.Join(c.dir, "nats.conf")}
		scheme, config := "nats", []string{
			"listen: " + n.HostPort,
			fmt.Sprintf("jetstream { store_dir: %q }", c.dir),
		}
		if !slices.ContainsFunc(opts.Config, func(line string) bool { return strings.HasPrefix(line, "operator") }) {
			config = append(config, fmt.Sprintf("authorization { user: %q, password: %q, timeout: 30 }", User, Password))
		}
		if opts.Secure {
			scheme = "tls"
			config = append(config, fmt.Sprintf("tls { cert_file: %[1]q, key_file: %[1]q, ca_file: %q, verify: true, timeout: 30 }",
				c.Certificates.server, c.Certificates.CA))
		}
		n.Addr = scheme + "://" + User + ":" + Password + "@" + n.HostPort
		n.proc = &process{args: []string{filepath.Join(bin, "nats-server"), "-c", n.config}, log: filepath.Join(c.dir, "nats.log"), ready: "Server is ready"}
		if err := writeLines(n.config, append(config, opts.Config...)...); err != nil {
			return err
		}
		c.add(n, nil)
		return startNodes(ctx, n)
	})
}
