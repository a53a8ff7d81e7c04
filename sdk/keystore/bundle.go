package keystore

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/sdk"
)

// BundlePrefix starts Spring Boot's keys for SSL bundles. A binder that reads
// them lists it in [sdk.Spec.Prefixes], and has an option whose name ends in
// "bundle". The host passes on only the bundles that such options name.
const BundlePrefix = "spring.ssl.bundle"

type bundles struct {
	PEM map[string]string `option:"spring.ssl.bundle.pem,secret" doc:"Named sets of PEM certificates and keys."`
	JKS map[string]string `option:"spring.ssl.bundle.jks,secret" doc:"Named sets of JKS or PKCS #12 stores."`
}

// BundleOptions declares the keys under [BundlePrefix], for [sdk.Spec.BinderOptions].
func BundleOptions() []sdk.Option { return sdk.OptionsOf[bundles]() }

// OpenBundle opens the bundle with a name. Without a name it trusts the system's authorities.
func OpenBundle(config sdk.Config, name string) (_ *Reloader, err error) {
	var stores Stores
	if name != "" {
		if stores, err = Bundle(config.Options, name); err != nil {
			return nil, err
		}
	}
	return stores.Open(config.Logger)
}

// Bundle returns the stores of the bundle with a name, from a binder's options. Its errors wrap [sdk.ErrInvalid].
func Bundle(options sdk.Options, name string) (Stores, error) {
	var all bundles
	_ = options.Decode(&all) // maps take any text
	pem, jks := keysOf(all.PEM, name), keysOf(all.JKS, name)
	if (len(pem) == 0) == (len(jks) == 0) {
		return Stores{}, fmt.Errorf("%w: ssl.bundle is %q; define it under either %s.pem.%[2]s or %[3]s.jks.%[2]s", sdk.ErrInvalid, name, BundlePrefix)
	}
	var s Stores
	var protocols, newest, ciphers string
	keys, root, unused := jks, BundlePrefix+".jks."+name, new(string)
	fields := map[string]*string{
		"truststore.location": &s.Trust.Location, "truststore.password": &s.Trust.Password,
		"keystore.location": &s.Key.Location, "keystore.password": &s.Key.Password, "key.password": &s.Key.KeyPassword,
	}
	if len(pem) > 0 {
		keys, root = pem, BundlePrefix+".pem."+name
		fields = map[string]*string{
			"truststore.certificate": &s.Trust.Location, "keystore.certificate": &s.Key.Location,
			"keystore.private-key": &s.Key.PrivateKey, "keystore.private-key-password": &s.Key.KeyPassword,
			"key.password": unused, "keystore.verify-keys": unused, "truststore.verify-keys": unused,
		}
	}
	maps.Copy(fields, map[string]*string{
		"key.alias": &s.Key.Alias, "protocol": &newest, "options.enabled-protocols": &protocols, "options.ciphers": &ciphers,
		"reload-on-update": unused, "keystore.type": unused, "truststore.type": unused, "keystore.provider": unused, "truststore.provider": unused,
	})
	known := slices.Sorted(maps.Keys(fields))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		at := slices.IndexFunc(known, func(field string) bool { return squash(field) == squash(key) })
		if at < 0 {
			return s, fmt.Errorf("%w: %s.%s: unknown key; the bundle can have %s", sdk.ErrInvalid, root, key, strings.Join(known, ", "))
		}
		*fields[known[at]] = keys[key]
	}
	if ciphers != "" {
		return s, fmt.Errorf("%w: %s.options.ciphers is not supported, and ignoring it could weaken security; remove it", sdk.ErrInvalid, root)
	}
	s.Trust.Setting, s.Key.Setting = root+".truststore", root+".keystore"
	if !s.Allow(protocols, newest) {
		return s, fmt.Errorf("%w: %s: protocol and options.enabled-protocols must allow TLSv1.2 or TLSv1.3", sdk.ErrInvalid, root)
	}
	return s, nil
}

// Allow narrows the versions of TLS to a list of Java's names, such as "TLSv1.2,TLSv1.3", and to none after
// the newest. Either may be empty. It reports whether a version is left.
func (s *Stores) Allow(list, newest string) bool {
	if list != "" && !strings.Contains(list, "TLSv1.2") {
		s.MinVersion = tls.VersionTLS13
	}
	if list != "" && !strings.Contains(list, "TLSv1.3") || newest == "TLSv1.2" {
		s.MaxVersion = tls.VersionTLS12
	}
	return s.MaxVersion == 0 || s.MinVersion <= s.MaxVersion
}

// keysOf returns the keys below a bundle's name. In those from variables, a dash in the name has become a dot.
func keysOf(all map[string]string, name string) map[string]string {
	keys := map[string]string{}
	for key, value := range all {
		for i, letter := range key {
			if letter == '.' && squash(key[:i]) == squash(name) {
				keys[key[i+1:]] = value
			}
		}
	}
	return keys
}

var separators = strings.NewReplacer(".", "", "-", "", "_", "")

// squash gives the same text for all spellings of a key.
func squash(key string) string { return strings.ToLower(separators.Replace(key)) }
