package testbroker

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	krb5Version = "1.22.2"
	realm       = "STREAMHOST.TEST"
	// Principal is the client that a [KDC] knows.
	Principal = User + "@" + realm
)

// KDC is MIT's Kerberos server, with one client and one Kafka broker.
type KDC struct {
	*Cluster
	// Config is the krb5.conf, KeyTab has the keys of [Principal], and StaleKeyTab has those that it had before.
	Config, KeyTab, StaleKeyTab string

	prefix, brokerKeyTab string
}

// PrivateKDC starts a KDC whose tickets have a given life. It stops with the test, and skips it as [PrivateKafka] does.
func PrivateKDC(t testing.TB, life time.Duration) *KDC {
	t.Helper()
	k := &KDC{}
	private(t, EnvKafka, func(ctx context.Context, opts Options) (_ *Cluster, err error) {
		k.prefix, err = installConda(ctx, "krb5", "krb5", krb5Version, "for MIT Kerberos")
		if err != nil {
			return nil, err
		}
		return startCluster(opts, func(c *Cluster) error { return k.setUp(ctx, c, life) })
	}, Options{})
	return k
}

func (k *KDC) setUp(ctx context.Context, c *Cluster, life time.Duration) error {
	ports, err := c.reservePorts(1)
	if err != nil {
		return err
	}
	address, in := hostPort(ports[0]), func(name string) string { return filepath.Join(c.dir, name) }
	k.Cluster, k.Config, k.KeyTab, k.StaleKeyTab, k.brokerKeyTab = c, in("krb5.conf"), in("client.keytab"), in("stale.keytab"), in("kafka.keytab")
	if err := writeLines(k.Config,
		"[libdefaults]", "default_realm = "+realm, "dns_lookup_kdc = false", "dns_lookup_realm = false", "dns_canonicalize_hostname = false", "rdns = false",
		"[realms]", realm+" = {", "kdc = "+address, "}",
	); err != nil {
		return err
	}
	if err := writeLines(in("kdc.conf"),
		"[kdcdefaults]", "kdc_listen = "+address, "kdc_tcp_listen = "+address, "[logging]", "kdc = STDERR",
		"[realms]", realm+" = {", "database_name = "+in("principals"), "key_stash_file = "+in("stash"), fmt.Sprintf("max_life = %.0fs", life.Seconds()), "}",
	); err != nil {
		return err
	}
	env := []string{"KRB5_CONFIG=" + k.Config, "KRB5_KDC_PROFILE=" + in("kdc.conf")}
	admin := filepath.Join(k.prefix, "sbin", "kadmin.local")
	for _, command := range [][]string{
		{filepath.Join(k.prefix, "sbin", "kdb5_util"), "create", "-s", "-P", Password},
		{admin, "addprinc", "-randkey", "+requires_preauth", Principal},
		{admin, "ktadd", "-k", k.StaleKeyTab, Principal},
		{admin, "ktadd", "-k", k.KeyTab, Principal},
		{admin, "addprinc", "-randkey", "kafka/" + loopback},
		{admin, "ktadd", "-k", k.brokerKeyTab, "kafka/" + loopback},
	} {
		if _, err := runTool(ctx, env, command...); err != nil {
			return err
		}
	}
	n := &Node{Name: "kdc", Addr: address, HostPort: address}
	n.proc = &process{args: []string{filepath.Join(k.prefix, "sbin", "krb5kdc"), "-n"}, env: env, log: in("kdc.log"), ready: "commencing operation"}
	c.add(n, nil)
	return startNodes(ctx, n)
}

// Kinit logs in as [Principal] with MIT's own client, into a ticket cache at a path.
func (k *KDC) Kinit(ctx context.Context, cache string) error {
	_, err := runTool(ctx, []string{"KRB5_CONFIG=" + k.Config}, filepath.Join(k.prefix, "bin", "kinit"), "-k", "-t", k.KeyTab, "-c", cache, Principal)
	return err
}

// Issued counts the tickets that clients have got for Kafka.
func (k *KDC) Issued() int { return strings.Count(k.Nodes[0].Log(), Principal+" for kafka/") }

// TrustOnKafka gives the SASL_SSL listener of a secure Kafka its principal, for GSSAPI logins.
func (k *KDC) TrustOnKafka(opts *Options) {
	opts.JavaFlags = append(opts.JavaFlags, "-Djava.security.krb5.conf="+k.Config)
	opts.Config = append(opts.Config, "sasl.kerberos.service.name=kafka", fmt.Sprintf(
		"listener.name.sasl_ssl.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required "+
			"useKeyTab=true storeKey=true isInitiator=false keyTab=%q principal=%q;", k.brokerKeyTab, "kafka/"+loopback+"@"+realm))
}
