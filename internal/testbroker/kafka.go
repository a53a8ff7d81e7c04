package testbroker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	kafkaUser     = "streamhost"
	kafkaPassword = "throw-away-secret"
)

var scramMechanisms = []string{"SCRAM-SHA-256", "SCRAM-SHA-512"}

// StartKafka installs Apache Kafka if need be, starts it, and returns when every node serves. The
// context bounds only the start; the caller must call [Cluster.Stop]. It runs in KRaft mode, but
// with ZooKeeper before 3.5, where KRaft has no SCRAM.
//
// Internal and automatically created topics have up to three replicas, and in a cluster of three
// or more a write with all acks needs two of them.
func StartKafka(ctx context.Context, opts Options) (*Cluster, error) {
	v := cmp.Or(version(opts.Version), kafkaVersion())
	java, err := kafkaJava(ctx, v)
	if err != nil {
		return nil, err
	}
	opts.Nodes = max(opts.Nodes, 1)
	setUp := (*Cluster).setUpKRaft
	if v.before("3.5") {
		setUp = (*Cluster).setUpZooKeeper
	}
	return startCluster(opts, func(c *Cluster) error {
		if err := setUp(c, ctx, java, opts); err != nil {
			return err
		}
		return startNodes(ctx, c.Nodes...)
	})
}

func kafkaVersion() version { return version(cmp.Or(os.Getenv(EnvKafkaVersion), defaultKafkaVersion)) }

// KafkaBefore reports whether the Kafka that tests start is older than a release, such as 2.8.
func KafkaBefore(release string) bool { return kafkaVersion().before(version(release)) }

// AlterInZooKeeper runs kafka-configs.sh --alter for a cluster that has a ZooKeeper.
func (c *Cluster) AlterInZooKeeper(ctx context.Context, args ...string) error {
	_, err := runTool(ctx, nil, slices.Concat(c.configCommand, args)...)
	return err
}

// setUpKRaft adds nodes that are both broker and controller.
func (c *Cluster) setUpKRaft(ctx context.Context, java []string, opts Options) error {
	controllers, err := c.reservePorts(opts.Nodes)
	if err != nil {
		return err
	}
	voters := make([]string, len(controllers))
	for i, port := range controllers {
		voters[i] = fmt.Sprintf("%d@%s", i+1, hostPort(port))
	}
	opts.Config = append([]string{
		"process.roles=broker,controller",
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"controller.listener.names=CONTROLLER",
	}, opts.Config...)
	clusterID := base64.RawURLEncoding.EncodeToString([]byte(rand.Text()[:16]))
	for _, port := range controllers {
		configFile, err := c.addKafkaNode(java, ",CONTROLLER://"+hostPort(port), opts)
		if err != nil {
			return err
		}
		format := slices.Concat(java, shortLived, []string{"kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", configFile})
		if opts.Secure {
			for _, mechanism := range scramMechanisms {
				format = append(format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, kafkaUser, kafkaPassword))
			}
		}
		if _, err := runTool(ctx, nil, format...); err != nil {
			return err
		}
	}
	return nil
}

// shortLived has the flags for a Java process that does little.
var shortLived = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

// setUpZooKeeper starts one ZooKeeper, and adds brokers that use it.
func (c *Cluster) setUpZooKeeper(ctx context.Context, java []string, opts Options) error {
	ports, err := c.reservePorts(1)
	if err != nil {
		return err
	}
	dir := filepath.Join(c.dir, "zookeeper")
	zooConfig := filepath.Join(dir, "zoo.cfg")
	if err := writeLines(zooConfig, "dataDir="+filepath.ToSlash(dir), "clientPortAddress="+loopback, "clientPort="+ports[0],
		"admin.enableServer=false", "tickTime=1000", "maxSessionTimeout=60000"); err != nil {
		return err
	}
	p := &process{
		args:     slices.Concat(java, shortLived, []string{"org.apache.zookeeper.server.ZooKeeperServerMain", zooConfig}),
		log:      filepath.Join(dir, "server.log"),
		ready:    "binding to port",
		detached: opts.detached,
	}
	if err := c.startHelper(ctx, p); err != nil {
		return err
	}
	opts.Config = append([]string{"zookeeper.connect=" + hostPort(ports[0]), "zookeeper.session.timeout.ms=10000"}, opts.Config...)
	for range opts.Nodes {
		if _, err := c.addKafkaNode(java, "", opts); err != nil {
			return err
		}
	}
	for _, n := range c.Nodes {
		n.proc.ready = "[KafkaServer id=" + n.Name + "] started"
	}
	c.configCommand = slices.Concat(java, shortLived, []string{"kafka.admin.ConfigCommand", "--zookeeper", hostPort(ports[0]), "--alter"})
	if !opts.Secure {
		return nil
	}
	var accounts []string
	for _, mechanism := range scramMechanisms {
		accounts = append(accounts, fmt.Sprintf("%s=[password=%s]", mechanism, kafkaPassword))
	}
	return c.AlterInZooKeeper(ctx, "--entity-type", "users", "--entity-name", kafkaUser, "--add-config", strings.Join(accounts, ","))
}

// addKafkaNode adds a node with a listener more than it advertises, and returns its configuration file.
func (c *Cluster) addKafkaNode(java []string, unadvertised string, opts Options) (string, error) {
	ports, err := c.reservePorts(4)
	if err != nil {
		return "", err
	}
	plain := hostPort(ports[0])
	n := &Node{Name: strconv.Itoa(len(c.Nodes) + 1), Addr: plain, HostPort: plain}
	dir := filepath.Join(c.dir, "kafka"+n.Name)

	config := kafkaClusterConfig(opts.Nodes)
	listeners := map[string]string{EnvKafka: plain}
	advertised := "PLAINTEXT://" + plain
	if opts.Secure {
		ssl, saslSSL, saslPlain := hostPort(ports[1]), hostPort(ports[2]), hostPort(ports[3])
		listeners[EnvKafkaSSL], listeners[EnvKafkaSASLSSL], listeners[EnvKafkaSASLPlaintext] = ssl, saslSSL, saslPlain
		listeners[EnvKafkaUser], listeners[EnvKafkaPassword] = kafkaUser, kafkaPassword
		advertised += ",SSL://" + ssl + ",SASL_SSL://" + saslSSL + ",SASL_PLAINTEXT://" + saslPlain
		config = append(config, kafkaSecurityConfig(c.Certificates)...)
	}
	if opts.Racks {
		config = append(config, "broker.rack="+n.Name, "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector")
	}
	config = append(config,
		"node.id="+n.Name,
		"broker.id="+n.Name,
		"log.dirs="+filepath.ToSlash(filepath.Join(dir, "data")),
		"listeners="+advertised+unadvertised,
		"advertised.listeners="+advertised,
	)

	configFile := filepath.Join(dir, "server.properties")
	n.config = configFile
	n.proc = &process{
		args: slices.Concat(java, opts.JavaFlags, []string{
			"-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true",
			"-Dorg.slf4j.simpleLogger.showDateTime=true",
			"-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
			"-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaServer=info",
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

func kafkaClusterConfig(nodes int) []string {
	replicas, inSync := strconv.Itoa(min(nodes, 3)), "1"
	if nodes >= 3 {
		inSync = "2"
	}
	return []string{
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
		"ssl.keystore.type=PKCS12",
		"ssl.keystore.location=" + filepath.ToSlash(certs.keyStore),
		"ssl.keystore.password=" + storePassword,
		"ssl.truststore.type=PKCS12",
		"ssl.truststore.location=" + filepath.ToSlash(certs.trustStore),
		"ssl.truststore.password=" + storePassword,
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
