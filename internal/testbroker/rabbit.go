package testbroker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	rabbitUser  = "guest"
	rabbitLogin = rabbitUser + ":guest@"
	// rabbitMemoryLimit is where the memory alarm stands in normal running.
	rabbitMemoryLimit = "2GB"
)

// StartRabbit installs RabbitMQ if need be, starts it, and returns when every node serves.
// The context bounds only the start; the caller must call [Cluster.Stop].
func StartRabbit(ctx context.Context, opts Options) (*Cluster, error) {
	server, err := rabbitServer(ctx, opts)
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		env, err := c.startErlang(ctx, filepath.Dir(server), opts.detached)
		if err != nil {
			return err
		}
		for range max(opts.Nodes, 1) {
			n, err := c.addRabbitNode(server, env, opts)
			if err != nil {
				return err
			}
			// One at a time: each later node joins the first.
			if err := startNodes(ctx, n); err != nil {
				return err
			}
		}
		return nil
	})
}

// startErlang starts the cluster's own port mapper, and returns the environment that its nodes and
// tools share. None of the user's RabbitMQ settings reach it.
func (c *Cluster) startErlang(ctx context.Context, bin string, detached bool) ([]string, error) {
	ports, err := c.reservePorts(1)
	if err != nil {
		return nil, err
	}
	epmd, err := findProgram(filepath.Join(bin, "epmd"), "")
	if err != nil {
		if epmd, err = findProgram("epmd", "put Erlang's programs on PATH"); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(filepath.Join(c.dir, ".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
		return nil, err
	}
	env := []string{
		"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + c.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=" + loopback,
		"ERL_EPMD_PORT=" + ports[0],
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(c.dir, "absent.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(c.dir, "absent.config"),
	}
	p := &process{
		args:     []string{epmd, "-port", ports[0], "-d"},
		env:      env,
		log:      filepath.Join(c.dir, "epmd.log"),
		ready:    "epmd running",
		detached: detached,
	}
	return env, c.startHelper(ctx, p)
}

func (c *Cluster) addRabbitNode(server string, env []string, opts Options) (*Node, error) {
	ports, err := c.reservePorts(4)
	if err != nil {
		return nil, err
	}
	distPort, plain, secure, adminPort := ports[0], hostPort(ports[1]), hostPort(ports[2]), ports[3]
	short := fmt.Sprintf("rabbit%d", len(c.Nodes)+1)
	dir := filepath.Join(c.dir, short)
	n := &Node{
		Name:     short + "@localhost",
		Addr:     "amqp://" + rabbitLogin + plain + "/",
		HostPort: plain,
		ctl:      filepath.Join(filepath.Dir(server), "rabbitmqctl"),
	}

	listeners := map[string]string{EnvRabbit: n.Addr}
	plugins := slices.Clone(opts.Plugins)
	config := []string{
		"listeners.tcp.1 = " + plain,
		"vm_memory_high_watermark.absolute = " + rabbitMemoryLimit,
	}
	if opts.Secure {
		listeners[EnvRabbitTLS] = "amqps://" + rabbitLogin + secure + "/"
		plugins = append(plugins, "rabbitmq_auth_mechanism_ssl")
		config = append(config,
			"listeners.ssl.1 = "+secure,
			"ssl_options.cacertfile = "+c.Certificates.CA,
			"ssl_options.certfile = "+c.Certificates.server,
			"ssl_options.keyfile = "+c.Certificates.server,
			"ssl_options.verify = verify_peer",
			"ssl_options.fail_if_no_peer_cert = false",
			"ssl_cert_login_from = common_name",
			"auth_mechanisms.1 = PLAIN",
			"auth_mechanisms.2 = AMQPLAIN",
			"auth_mechanisms.3 = EXTERNAL",
		)
	}
	if opts.Admin {
		listeners[EnvRabbitAdmin] = "http://" + rabbitLogin + hostPort(adminPort)
		plugins = append(plugins, "rabbitmq_management")
		config = append(config, "management.tcp.ip = "+loopback, "management.tcp.port = "+adminPort)
	}
	if len(c.Nodes) > 0 {
		config = append(config,
			"cluster_formation.peer_discovery_backend = classic_config",
			"cluster_formation.classic_config.nodes.1 = "+c.Nodes[0].Name,
			"cluster_formation.classic_config.nodes.2 = "+n.Name,
		)
	}

	configFile, pluginsFile := filepath.Join(dir, "rabbitmq.conf"), filepath.Join(dir, "enabled_plugins")
	n.config = configFile
	n.proc = &process{
		// With input allowed, the script replaces itself with the VM, so our signals reach the broker.
		args: []string{server, "-noinput"},
		env: slices.Concat(env, []string{
			"RABBITMQ_ALLOW_INPUT=true",
			"RABBITMQ_NODENAME=" + n.Name,
			"RABBITMQ_DIST_PORT=" + distPort,
			"RABBITMQ_CONFIG_FILE=" + configFile,
			"RABBITMQ_ENABLED_PLUGINS_FILE=" + pluginsFile,
			"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
			"RABBITMQ_LOG_BASE=" + dir,
			"RABBITMQ_LOGS=-",
			"RABBITMQ_SCHEDULER_BIND_TYPE=u",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + strings.Join(opts.ErlangFlags, " "),
		}),
		log:      filepath.Join(dir, "server.log"),
		ready:    "Server startup complete",
		detached: opts.detached,
	}
	c.add(n, listeners)
	return n, errors.Join(
		writeLines(configFile, append(config, opts.Config...)...),
		writeLines(pluginsFile, "["+strings.Join(plugins, ",")+"]."),
	)
}

// Ctl runs rabbitmqctl against the node and returns what it printed, as in
// Ctl(ctx, "add_vhost", "orders") or Ctl(ctx, "set_permissions", "-p", "orders", "guest", ".*", "", ".*").
func (n *Node) Ctl(ctx context.Context, args ...string) (string, error) {
	if n.ctl == "" {
		return "", errors.New("only a RabbitMQ node has rabbitmqctl")
	}
	return runTool(ctx, n.proc.env, append([]string{n.ctl, "--quiet", "--node", n.Name}, args...)...)
}

// MemoryAlarm raises or clears a RabbitMQ node's memory alarm, which blocks publishers on the
// whole cluster.
func (n *Node) MemoryAlarm(ctx context.Context, on bool) error {
	limit := rabbitMemoryLimit
	if on {
		limit = "1MB"
	}
	_, err := n.Ctl(ctx, "set_vm_memory_high_watermark", "absolute", limit)
	return err
}
