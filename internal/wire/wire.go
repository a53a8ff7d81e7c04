// Package wire is what both ends of the plugin protocol share: the handshake,
// the settings of gRPC, and the encoding of the two frames that carry messages.
package wire

import (
	"math"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
)

// AttachVariable names the plugins that a host attaches to instead of launching
// them, as type=socket pairs with commas between.
const AttachVariable = "STREAMHOST_ATTACH"

// Handshake is what a host and a plugin must agree on.
var Handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "STREAMHOST_PLUGIN",
	MagicCookieValue: "binder",
}

// Fixed windows spare the pings with which gRPC would measure a local socket.
const (
	streamWindow     = 2 << 20
	connectionWindow = 16 << 20
	socketBuffer     = 128 << 10
)

// ServerOptions configures a plugin's gRPC server.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		experimental.BufferPool(&buffers),
		grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.WriteBufferSize(socketBuffer),
	}
}

// DialOptions configures a host's connection to a plugin.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		experimental.WithBufferPool(&buffers),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithDisableRetry(),
		grpc.WithNoProxy(),
	}
}

// SocketRoot returns where to make a socket's folder. The whole path of a socket
// must fit in about 100 bytes.
func SocketRoot() string {
	if root := filepath.Clean(os.TempDir()); runtime.GOOS == "windows" || filepath.IsAbs(root) && len(root) <= 60 {
		return root
	}
	return "/tmp"
}
