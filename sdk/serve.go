package sdk

import (
	"context"
	"errors"
	"log/slog"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
	"github.com/streamhost/streamhost/sdk/internal/server"
)

// Serve runs a binder as a plugin program, and does not return. The program
// ends with its host, and until then ignores SIGINT and SIGTERM, so that the
// host can drain. A panic ends it too: the host logs the stack and starts another.
//
// Run by hand, the program takes one argument: --describe prints its [Spec] as
// JSON, and --debug lets hosts attach to it, as under a debugger.
func Serve(p Plugin) {
	open := func(ctx context.Context, request *pb.OpenRequest, log *slog.Logger) (server.Binder, error) {
		binder, err := p.Open(ctx, Config{
			Name: string(request.GetName()), Options: decodeSettings(request.GetSettings()),
			MaxMessageBytes: int(request.GetMaxMessageBytes()), Logger: log,
		})
		return servedBinder{binder}, err
	}
	server.Run(server.Plugin{Spec: p.Spec, Description: encodeSpec(p.Spec), Open: open})
}

// servedBinder adapts a binder to the server, which speaks the protocol's types.
type servedBinder struct{ Binder }

func (b servedBinder) Ping(ctx context.Context) error {
	if pinger, ok := b.Binder.(Pinger); ok {
		return pinger.Ping(ctx)
	}
	return errors.ErrUnsupported
}

func (b servedBinder) Delete(ctx context.Context, request *pb.DeleteRequest) error {
	if deleter, ok := b.Binder.(Deleter); ok {
		return deleter.Delete(ctx, string(request.GetDestination()), decodeTexts(request.GetGroups()), int(request.GetPartitions()))
	}
	return errors.ErrUnsupported
}
