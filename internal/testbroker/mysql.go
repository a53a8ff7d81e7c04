package testbroker

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const mySQLVersion = "9.6.0"

// PrivateMySQL starts a MySQL that belongs to the test and stops with it. It skips the test when
// [Postgres] would, or when the server is not to be had on this machine.
func PrivateMySQL(t testing.TB) *Cluster {
	t.Helper()
	return private(t, EnvPostgres, StartMySQL, Options{})
}

// StartMySQL installs MySQL if need be, and starts one server. Its address is a data source name
// that lacks only the database's name at its end.
func StartMySQL(ctx context.Context, opts Options) (*Cluster, error) {
	dir, err := installConda(ctx, "mysql", "mysql-server", mySQLVersion, "to fetch MySQL")
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		ports, err := c.reservePorts(1)
		if err != nil {
			return err
		}
		server := []string{filepath.Join(dir, "bin", "mysqld"), "--no-defaults", "--datadir=" + filepath.Join(c.dir, "data"), "--performance-schema=OFF"}
		if os.Geteuid() == 0 {
			server = append(server, "--user=root")
		}
		if _, err := runTool(ctx, nil, slices.Concat(server, []string{"--initialize-insecure"})...); err != nil {
			return err
		}
		n := &Node{Name: "mysql", HostPort: hostPort(ports[0]), Addr: "root@tcp(" + hostPort(ports[0]) + ")/", proc: &process{
			args: append(server, "--bind-address="+loopback, "--port="+ports[0], "--socket="+filepath.Join(c.dir, "socket"), "--mysqlx=OFF"),
			log:  filepath.Join(c.dir, "server.log"), ready: "ready for connections",
		}}
		c.add(n, nil)
		return startNodes(ctx, n)
	})
}
