package testbroker

import (
	"context"
	"os"
	"path/filepath"
	"testing"
)

const (
	apicurioVersion = "3.3.3"
	// confluentClient is the Python package whose serializers are the foreign client.
	confluentClient = "confluent-kafka[avro,json,protobuf,schemaregistry]==2.16.2"
)

// PrivateApicurio starts a schema registry that belongs to the test and stops with it. It skips
// the test when [Kafka] would, or when the server is not to be had on this machine.
func PrivateApicurio(t testing.TB, opts Options) *Cluster {
	t.Helper()
	return private(t, EnvKafka, StartApicurio, opts)
}

// StartApicurio starts an Apicurio registry whose schemas outlast a restart. Its
// [Cluster.Addr] is the URL of the API that is compatible with Confluent's.
func StartApicurio(ctx context.Context, opts Options) (*Cluster, error) {
	dir, err := install(ctx, "apicurio-"+apicurioVersion, func(dir string) error { return fetchApicurio(ctx, dir) })
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		ports, err := c.reservePorts(2)
		if err != nil {
			return err
		}
		n := &Node{Name: "apicurio", HostPort: hostPort(ports[0]), Addr: "http://" + hostPort(ports[0]) + "/apis/ccompat/v7"}
		n.proc = &process{log: filepath.Join(c.dir, "apicurio.log"), ready: "Listening on", args: []string{
			filepath.Join(dir, "java", "bin", "java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m",
			"-Dquarkus.http.host=" + loopback, "-Dquarkus.http.port=" + ports[0],
			"-Dquarkus.management.host=" + loopback, "-Dquarkus.management.port=" + ports[1],
			"-Dapicurio.datasource.url=jdbc:h2:file:" + filepath.Join(c.dir, "schemas") + ";WRITE_DELAY=0",
			"-jar", filepath.Join(dir, "quarkus-run.jar"),
		}}
		c.add(n, nil)
		return startNodes(ctx, n)
	})
}

// fetchApicurio also fetches a Java, since the registry needs a newer one than Kafka does.
func fetchApicurio(ctx context.Context, dir string) error {
	mamba, err := findProgram("micromamba", "install it")
	if err != nil {
		return err
	}
	mvn, err := findProgram("mvn", "install Maven (apt install maven)")
	if err != nil {
		return err
	}
	archive := filepath.Join(dir, "apicurio-registry-app-"+apicurioVersion+"-all.tar.gz")
	for _, command := range [][]string{
		{mamba, "create", "--yes", "--quiet", "--prefix", filepath.Join(dir, "java"), "--override-channels", "--channel", "conda-forge", "openjdk=21"},
		{mvn, "--batch-mode", "--quiet", "dependency:copy", "-Dartifact=io.apicurio:apicurio-registry-app:" + apicurioVersion + ":tar.gz:all", "-DoutputDirectory=" + dir},
		{"tar", "-xzf", archive, "-C", dir},
	} {
		if _, err := runTool(ctx, nil, command...); err != nil {
			return err
		}
	}
	return os.Remove(archive)
}

// ConfluentPython returns a Python that has Confluent's client and serializers, and protoc.
func ConfluentPython(ctx context.Context) (string, error) {
	dir, err := install(ctx, "confluent-kafka-2.16.2-protoc", func(dir string) error {
		python, err := findProgram("python3", "install it (apt install python3-venv)")
		if err == nil {
			_, err = runTool(ctx, nil, python, "-m", "venv", dir)
		}
		if err == nil {
			_, err = runTool(ctx, nil, filepath.Join(dir, "bin", "pip"), "install", "--quiet", confluentClient, "grpcio-tools")
		}
		return err
	})
	return filepath.Join(dir, "bin", "python"), err
}
