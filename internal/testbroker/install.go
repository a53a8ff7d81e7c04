package testbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gofrs/flock"
	"golang.org/x/mod/semver"
)

const (
	defaultRabbitVersion = "4.2.5"
	defaultKafkaVersion  = "4.4.0"
)

// version is a broker's release, such as 3.13.7.
type version string

func (v version) before(other version) bool {
	return semver.Compare("v"+string(v), "v"+string(other)) < 0
}

// DebianRabbitServer is where Debian's package puts the server (3.10 in Debian 12). The program
// that the package puts on PATH is a wrapper, which insists on the system's account and folders.
const DebianRabbitServer = "/usr/lib/rabbitmq/bin/rabbitmq-server"

// ErrUnavailable means that a broker is not installed, and neither is the tool that would fetch it.
var ErrUnavailable = errors.New("broker unavailable")

const kafkaPOM = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamhost</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>%s</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>`

// rabbitServer returns the server program: the chosen one, else conda-forge's, else the system's.
func rabbitServer(ctx context.Context, opts Options) (string, error) {
	chosenVersion := cmp.Or(opts.Version, os.Getenv(EnvRabbitVersion))
	if chosen := cmp.Or(opts.RabbitServer, os.Getenv(EnvRabbitServer)); chosen != "" {
		return findProgram(chosen, "install it, or choose another RabbitMQ server")
	}
	rabbitVersion := cmp.Or(chosenVersion, defaultRabbitVersion)
	dir, err := installConda(ctx, "rabbitmq", "rabbitmq-server", rabbitVersion, "or RabbitMQ (apt install rabbitmq-server), or set "+EnvRabbit)
	if err == nil {
		return filepath.Join(dir, "bin", "rabbitmq-server"), nil
	}
	if errors.Is(err, ErrUnavailable) && chosenVersion == "" {
		for _, name := range []string{DebianRabbitServer, "rabbitmq-server"} {
			if path, err := exec.LookPath(name); err == nil {
				return path, nil
			}
		}
	}
	return "", err
}

// kafkaJava returns the start of a command line that has Kafka on its class path.
func kafkaJava(ctx context.Context, v version) ([]string, error) {
	const advice = "install Java 17 and Maven (apt install default-jdk-headless maven), or set " + EnvKafka
	java, err := findProgram("java", advice)
	if err != nil {
		return nil, err
	}
	dir, err := install(ctx, "kafka-"+string(v), func(dir string) error {
		mvn, err := findProgram("mvn", advice)
		if err != nil {
			return err
		}
		pom := filepath.Join(dir, "pom.xml")
		if err := writeLines(pom, fmt.Sprintf(kafkaPOM, v)); err != nil {
			return err
		}
		_, err = runTool(ctx, nil, mvn, "--batch-mode", "--quiet", "--file", pom,
			"dependency:copy-dependencies", "-DoutputDirectory="+filepath.Join(dir, "libs"))
		return err
	})
	if err != nil {
		return nil, err
	}
	return []string{java, "-cp", filepath.Join(dir, "libs", "*")}, nil
}

// install returns the cache folder called name, which fetch fills on first use. A lock keeps test
// packages that run side by side from doing so twice, and an interrupted attempt is started afresh.
func install(ctx context.Context, name string, fetch func(dir string) error) (string, error) {
	cache, err := cacheDir("")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return "", err
	}
	defer lock.Close()

	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fetch(dir); err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return dir, writeLines(complete)
}

func cacheDir(sub string) (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "streamhost", sub)
	return dir, os.MkdirAll(dir, 0o700)
}

func findProgram(name, advice string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%w: %s not found: %s", ErrUnavailable, name, advice)
	}
	return filepath.Abs(path)
}

// installConda returns the folder of a package from conda-forge. advice says what to do without micromamba.
func installConda(ctx context.Context, name, pkg, release, advice string) (string, error) {
	return install(ctx, name+"-"+release, func(dir string) error {
		mamba, err := findProgram("micromamba", "install it, "+advice)
		if err != nil {
			return err
		}
		_, err = runTool(ctx, nil, mamba, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", pkg+"="+release)
		return err
	})
}
