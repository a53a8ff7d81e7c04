package testbroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

const loopback = "127.0.0.1"

// Options describes a broker to start. The zero value is one node with a plain listener.
type Options struct {
	// Nodes is the size of the cluster; zero means one.
	Nodes int
	// Secure adds the TLS listeners, and on Kafka the SASL ones.
	Secure bool
	// Admin adds RabbitMQ's management API.
	Admin bool
	// Config holds further lines for each node's rabbitmq.conf or server.properties.
	Config []string
	// Racks puts each Kafka node in a rack of its own name, and lets clients there read from it.
	Racks bool
	// JavaFlags are further flags for Kafka's JVM. ErlangFlags and Plugins are further ones of RabbitMQ.
	JavaFlags, ErlangFlags, Plugins []string
	// Version is the release to install and start. It overrides [EnvRabbitVersion] and [EnvKafkaVersion].
	Version string
	// RabbitServer is the rabbitmq-server program, such as [DebianRabbitServer].
	// It overrides [EnvRabbitServer].
	RabbitServer string

	dir      string        // a temporary folder if empty
	certs    *Certificates // made afresh if nil
	detached bool          // the processes outlive this one
}

// SecureWith returns options for a secure broker with certificates that exist already.
func SecureWith(certificates Certificates) Options {
	return Options{Secure: true, certs: &certificates}
}

// Cluster is a running broker of one or more nodes, all of whose listeners are on loopback.
type Cluster struct {
	// Nodes are the members, in a fixed order.
	Nodes []*Node
	// Certificates is set if the cluster is [Options.Secure].
	Certificates Certificates
	// Env has the first node's listeners under the names that the shared brokers use, such as
	// [EnvRabbitTLS].
	Env map[string]string

	dir     string
	helpers []*process // epmd or ZooKeeper
	ports   []*flock.Flock

	configCommand []string // set if there is a ZooKeeper
}

// Node is one broker process.
type Node struct {
	// Name is the Erlang node name or the Kafka node id.
	Name string
	// Addr is the plain listener: an AMQP URL, or Kafka's host:port.
	Addr string
	// HostPort is the plain listener as host:port.
	HostPort string

	proc   *process
	config string // the configuration file
	ctl    string // the rabbitmqctl program
}

// startCluster prepares a folder, has setUp start the nodes in it, and leaves nothing behind on failure.
func startCluster(opts Options, setUp func(*Cluster) error) (*Cluster, error) {
	c := &Cluster{dir: opts.dir, Env: map[string]string{}}
	err := c.prepare(opts)
	if err == nil {
		err = setUp(c)
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) prepare(opts Options) (err error) {
	if c.dir == "" {
		c.dir, err = os.MkdirTemp("", "streamhost-broker-")
	} else {
		err = os.MkdirAll(c.dir, 0o700)
	}
	if err != nil || !opts.Secure {
		return err
	}
	if opts.certs != nil {
		c.Certificates = *opts.certs
	} else if c.Certificates, err = NewCertificates(filepath.Join(c.dir, "tls")); err != nil {
		return err
	}
	c.Env[EnvCA] = c.Certificates.CA
	c.Env[EnvClientCert] = c.Certificates.ClientCert
	c.Env[EnvClientKey] = c.Certificates.ClientKey
	return nil
}

func (c *Cluster) add(n *Node, listeners map[string]string) {
	if len(c.Nodes) == 0 {
		maps.Copy(c.Env, listeners)
	}
	c.Nodes = append(c.Nodes, n)
}

func (c *Cluster) startHelper(ctx context.Context, p *process) error {
	c.helpers = append(c.helpers, p)
	if err := p.start(); err != nil {
		return err
	}
	return p.awaitReady(ctx)
}

// Addr returns the first node's [Node.Addr].
func (c *Cluster) Addr() string { return c.Nodes[0].Addr }

// Addrs returns every node's [Node.Addr].
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		addrs[i] = n.Addr
	}
	return addrs
}

// Ctl runs rabbitmqctl against the first node; see [Node.Ctl].
func (c *Cluster) Ctl(ctx context.Context, args ...string) (string, error) {
	return c.Nodes[0].Ctl(ctx, args...)
}

// Kill ends every node with SIGKILL.
func (c *Cluster) Kill() {
	for _, n := range c.Nodes {
		n.Kill()
	}
}

// Restart kills the nodes that still run, starts all of them on the same ports and data, and
// waits until they serve.
func (c *Cluster) Restart(ctx context.Context) error {
	c.Kill()
	return startNodes(ctx, c.Nodes...)
}

// Stop ends the cluster's processes and deletes its data. It may be called more than once.
func (c *Cluster) Stop() error {
	for _, p := range c.processes() {
		p.kill()
	}
	var errs []error
	for _, lock := range c.ports {
		errs = append(errs, lock.Close())
	}
	return errors.Join(append(errs, os.RemoveAll(c.dir))...)
}

func (c *Cluster) processes() []*process {
	var all []*process
	for _, n := range c.Nodes {
		all = append(all, n.proc)
	}
	return append(all, c.helpers...)
}

// reservePorts finds n free ports. They lie below the ephemeral range and stay locked against other
// clusters until Stop, so that nothing takes one while its node is down.
func (c *Cluster) reservePorts(n int) ([]string, error) {
	dir, err := cacheDir("ports")
	if err != nil {
		return nil, err
	}
	var ports []string
	for range 1000 {
		port := strconv.Itoa(20000 + rand.IntN(5000))
		lock := flock.New(filepath.Join(dir, port))
		locked, err := lock.TryLock()
		if err != nil {
			return nil, err
		}
		if !locked {
			continue
		}
		c.ports = append(c.ports, lock)
		l, err := net.Listen("tcp", hostPort(port))
		if err != nil {
			continue
		}
		l.Close()
		ports = append(ports, port)
		if len(ports) == n {
			return ports, nil
		}
	}
	return nil, errors.New("no free ports on " + loopback)
}

// PID returns the id of the node's latest process.
func (n *Node) PID() int { return n.proc.cmd.Process.Pid }

// Log returns what the node's latest process has printed.
func (n *Node) Log() string { return string(n.proc.output()) }

// Configure adds lines to the node's configuration, for its next start. On Kafka they override earlier ones.
func (n *Node) Configure(lines ...string) error {
	before, err := os.ReadFile(n.config)
	if err != nil {
		return err
	}
	return writeLines(n.config, string(before)+strings.Join(lines, "\n"))
}

// Kill ends the node with SIGKILL and waits until it is gone. Its data stays.
func (n *Node) Kill() { n.proc.kill() }

// Shutdown ends the node in good order, with SIGTERM, and waits until it is gone. Its data stays.
func (n *Node) Shutdown(ctx context.Context) error { return n.proc.terminate(ctx) }

// Restart kills the node if it still runs, starts it on the same ports and data, and waits until
// it serves. That needs a majority of the cluster: if none is left, use [Cluster.Restart].
func (n *Node) Restart(ctx context.Context) error {
	n.Kill()
	return startNodes(ctx, n)
}

// startNodes starts all nodes before it waits for any, since they may need each other to come up.
func startNodes(ctx context.Context, nodes ...*Node) error {
	for _, n := range nodes {
		if err := n.proc.start(); err != nil {
			return err
		}
	}
	for _, n := range nodes {
		if err := n.proc.awaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func hostPort(port string) string { return net.JoinHostPort(loopback, port) }

func writeLines(path string, lines ...string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendln(nil, strings.Join(lines, "\n")), 0o600)
}
