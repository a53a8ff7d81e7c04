package launcher

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-plugin"

	"github.com/streamhost/streamhost/internal/wire"
)

// checkHandshake refuses a plugin's first line unless it leads to a private
// connection, and returns as much of it as go-plugin should see.
func checkHandshake(line, folder string) (string, error) {
	fields := strings.Split(line, "|")
	if len(fields) < 5 || fields[0] != strconv.Itoa(plugin.CoreProtocolVersion) {
		return "", fmt.Errorf("it printed %.200q instead of the handshake; check that the manifest's command "+
			"is a streamhost binder, and that it writes nothing else to standard output as it starts", line)
	}
	version, network, address, protocol := fields[1], fields[2], fields[3], fields[4]
	if want := fmt.Sprint(wire.Handshake.ProtocolVersion); version != want || protocol != string(plugin.ProtocolGRPC) {
		return "", fmt.Errorf("it speaks version %.20s of the protocol over %.20s, and this host version %s over grpc; "+
			"install a build of the binder that is meant for this host", version, protocol, want)
	}
	switch endpoint, _ := netip.ParseAddrPort(address); {
	case network == "unix" && filepath.Dir(address) == folder:
	case network == "tcp" && mutualTLS && endpoint.Addr().IsLoopback():
	default:
		return "", fmt.Errorf("it listens on %.20s %.200s, which other users may reach; its socket must lie in the folder that %s names",
			network, address, plugin.EnvUnixSocketDir)
	}
	if !mutualTLS {
		// go-plugin panics on a certificate that it did not ask for.
		return strings.Join(fields[:5], "|"), nil
	}
	if len(fields) < 6 || fields[5] == "" {
		return "", errors.New("its handshake has no certificate, which mutual TLS needs")
	}
	return line, nil
}
