package testbroker

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// EnvPostgres has the shared PostgreSQL's URL: postgres://user@host:port/database?sslmode=disable.
const EnvPostgres = "STREAMHOST_TEST_POSTGRES"

// Postgres returns the URL of the shared PostgreSQL, or skips the test.
func Postgres(t testing.TB) string { t.Helper(); return need(t, EnvPostgres) }

// PrivatePostgres starts a PostgreSQL that belongs to the test and stops with it. It skips the
// test when [Postgres] would.
func PrivatePostgres(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvPostgres, StartPostgres, opts)
}

// PostgresProgram finds one of PostgreSQL's programs, such as pg_dump. Debian keeps them off PATH.
func PostgresProgram(name string) (string, error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(found) > 0 {
		return found[len(found)-1], nil
	}
	return findProgram(name, "install PostgreSQL (apt install postgresql), or set "+EnvPostgres)
}

// StartPostgres starts one PostgreSQL server, whose [Options.Config] lines are name=value.
// [Node.Kill] ends it without a checkpoint, so that a restart recovers as from a crash.
func StartPostgres(ctx context.Context, opts Options) (*Cluster, error) {
	initdb, err := PostgresProgram("initdb")
	if err != nil {
		return nil, err
	}
	opts.dir, opts.Secure = "", false // an unprivileged account must be able to reach the folder
	return startCluster(opts, func(c *Cluster) error {
		ports, err := c.reservePorts(1)
		if err != nil {
			return err
		}
		data := filepath.Join(c.dir, "data")
		create := exec.CommandContext(ctx, initdb, "--pgdata", data, "--username", "streamhost", "--auth", "trust", "--encoding", "UTF8", "--locale", "C", "--no-sync")
		create.Dir, create.SysProcAttr = c.dir, withoutRoot(processAttributes(false))
		if err := openToUnprivileged(c.dir); err != nil {
			return err
		}
		if output, err := create.CombinedOutput(); err != nil {
			return fmt.Errorf("initdb: %w\n%s", err, tail(output))
		}
		args := []string{filepath.Join(filepath.Dir(initdb), "postgres"), "-D", data, "-h", loopback, "-p", ports[0], "-k", "", "-N", "300"}
		for _, setting := range opts.Config {
			args = append(args, "-c", setting)
		}
		n := &Node{Name: "postgres", HostPort: hostPort(ports[0]), Addr: postgresURL(ports[0]), proc: &process{
			args: args, env: []string{"LC_ALL=C"}, log: filepath.Join(c.dir, "server.log"), ready: "ready to accept connections",
			detached: opts.detached, unprivileged: true, killSignal: syscall.SIGQUIT, // which ends its children too
		}}
		c.add(n, map[string]string{EnvPostgres: n.Addr})
		return startNodes(ctx, n)
	})
}

func postgresURL(port string) string {
	return "postgres://streamhost@" + hostPort(port) + "/postgres?sslmode=disable"
}

// PrivatePgBouncer starts a pooler in transaction mode before the PostgreSQL at a host and port,
// for the length of the test.
func PrivatePgBouncer(t testing.TB, host string, port int) *Cluster {
	t.Helper()
	return private(t, EnvPostgres, func(ctx context.Context, opts Options) (*Cluster, error) {
		program, err := findProgram("/usr/sbin/pgbouncer", "apt install pgbouncer")
		if err != nil {
			return nil, err
		}
		return startCluster(opts, func(c *Cluster) error {
			ports, err := c.reservePorts(1)
			if err != nil {
				return err
			}
			file := filepath.Join(c.dir, "pgbouncer.ini")
			if err := writeLines(file, "[databases]", fmt.Sprintf("* = host=%s port=%d user=streamhost", host, port),
				"[pgbouncer]", "listen_addr = "+loopback, "listen_port = "+ports[0], "unix_socket_dir =", "auth_type = any",
				"pool_mode = transaction", "default_pool_size = 3", "server_round_robin = 1"); err != nil {
				return err
			}
			if err := openToUnprivileged(c.dir, file); err != nil {
				return err
			}
			n := &Node{Name: "pgbouncer", HostPort: hostPort(ports[0]), Addr: postgresURL(ports[0]), proc: &process{
				args: []string{program, file}, log: filepath.Join(c.dir, "server.log"), ready: "process up", unprivileged: true,
			}}
			c.add(n, nil)
			return startNodes(ctx, n)
		})
	}, Options{})
}

// nobody is the account for servers that refuse to run as root.
const nobody = 65534

func openToUnprivileged(paths ...string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	for _, path := range paths {
		if err := os.Chown(path, nobody, nobody); err != nil {
			return err
		}
	}
	return nil
}
