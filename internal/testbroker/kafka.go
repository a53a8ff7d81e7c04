package testbroker

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	kafkaUser     = "streamhost"
	kafkaPassword = "throw-away-secret"
)

// StartKafka installs Apache Kafka if need be, starts it in KRaft mode, and returns when every node
// serves. The context bounds only the start; the caller must call [Cluster.Stop].
//
// Internal and automatically created topics have up to three replicas, and in a cluster of three
// or more a write with all acks needs two of them.
func StartKafka(ctx context.Context, opts Options) (*Cluster, error) {
	java, err := kafkaJava(ctx)
	if err != nil {
		return nil, err
	}
	return startCluster(opts, func(c *Cluster) error {
		controllers, err := c.reservePorts(max(opts.Nodes, 1))
		if err != nil {
			return err
		}
		clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
		for range controllers {
			configFile, err := c.addKafkaNode(java, controllers, opts)
			if err != nil {
				return err
			}
			format := slices.Concat(java, []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
				"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", configFile})
			if opts.Secure {
				for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
					format = append(format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, kafkaUser, kafkaPassword))
				}
			}
			if _, err := runTool(ctx, nil, format...); err != nil {
				return err
			}
		}
		return startNodes(ctx, c.Nodes...)
	})
}

// addKafkaNode adds a node that is both broker and controller, and returns its configuration file.
func (c *Cluster) addKafkaNode(java, controllers []string, opts Options) (string, error) {
	ports, err := c.reservePorts(4)
	if err != nil {
		return "", err
	}
	plain := hostPort(ports[0])
	n := &Node{Name: strconv.Itoa(len(c.Nodes) + 1), Addr: plain, HostPort: plain}
	dir := filepath.Join(c.dir, "kafka"+n.Name)

	config := kafkaClusterConfig(controllers)
	listeners := map[string]string{EnvKafka: plain}
	advertised := "PLAINTEXT://" + plain
	if opts.Secure {
		ssl, saslSSL, saslPlain := hostPort(ports[1]), hostPort(ports[2]), hostPort(ports[3])
		listeners[EnvKafkaSSL], listeners[EnvKafkaSASLSSL], listeners[EnvKafkaSASLPlaintext] = ssl, saslSSL, saslPlain
		listeners[EnvKafkaUser], listeners[EnvKafkaPassword] = kafkaUser, kafkaPassword
		advertised += ",SSL://" + ssl + ",SASL_SSL://" + saslSSL + ",SASL_PLAINTEXT://" + saslPlain
		config = append(config, kafkaSecurityConfig(c.Certificates)...)
	}
	config = append(config,
		"node.id="+n.Name,
		"log.dirs="+filepath.ToSlash(filepath.Join(dir, "data")),
		"listeners="+advertised+",CONTROLLER://"+hostPort(controllers[len(c.Nodes)]),
		"advertised.listeners="+advertised,
	)

	configFile := filepath.Join(dir, "server.properties")
	n.proc = &process{
		args: slices.Concat(java, []string{
			"-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true",
			"-Dorg.slf4j.simpleLogger.showDateTime=true",
			"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
			"-Dorg.slf4j.simpleLogger.log.org.apache.kafka.coordinator.group=info",
			"kafka.Kafka", configFile,
		}),
		log:      filepath.Join(dir, "server.log"),
		ready:    "Kafka Server started",
		detached: opts.detached,
	}
	c.add(n, listeners)
	return configFile, writeLines(configFile, append(config, opts.Config...)...)
}

func kafkaClusterConfig(controllers []string) []string {
	voters := make([]string, len(controllers))
	for i, port := range controllers {
		voters[i] = fmt.Sprintf("%d@%s", i+1, hostPort(port))
	}
	replicas, inSync := strconv.Itoa(min(len(controllers), 3)), "1"
	if len(controllers) >= 3 {
		inSync = "2"
	}
	return []string{
		"process.roles=broker,controller",
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"controller.listener.names=CONTROLLER",
		"inter.broker.listener.name=PLAINTEXT",
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"default.replication.factor=" + replicas,
		"min.insync.replicas=" + inSync,
		"offsets.topic.replication.factor=" + replicas,
		"offsets.topic.num.partitions=3",
		"transaction.state.log.replication.factor=" + replicas,
		"transaction.state.log.min.isr=" + inSync,
		"transaction.state.log.num.partitions=3",
		"share.coordinator.state.topic.replication.factor=" + replicas,
		"share.coordinator.state.topic.min.isr=" + inSync,
		// Tests should not sit out production's timeouts, nor pay for its buffers.
		"group.initial.rebalance.delay.ms=0",
		"group.min.session.timeout.ms=1000",
		"broker.heartbeat.interval.ms=500",
		"broker.session.timeout.ms=4000",
		"log.segment.delete.delay.ms=1000",
		"log.cleaner.dedupe.buffer.size=8388608",
		"log.index.size.max.bytes=1048576",
	}
}

func kafkaSecurityConfig(certs Certificates) []string {
	config := []string{
		"ssl.keystore.type=PEM",
		"ssl.keystore.location=" + filepath.ToSlash(certs.server),
		"ssl.truststore.type=PEM",
		"ssl.truststore.location=" + filepath.ToSlash(certs.CA),
		"ssl.client.auth=requested",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
	}
	const modules = "sasl.jaas.config=org.apache.kafka.common.security."
	for _, listener := range []string{"listener.name.sasl_ssl.", "listener.name.sasl_plaintext."} {
		config = append(config,
			fmt.Sprintf("%splain.%splain.PlainLoginModule required user_%s=%q;", listener, modules, kafkaUser, kafkaPassword),
			listener+"scram-sha-256."+modules+"scram.ScramLoginModule required;",
			listener+"scram-sha-512."+modules+"scram.ScramLoginModule required;",
		)
	}
	return config
}
