package server

import (
	"context"
	"time"

	pb "github.com/streamhost/streamhost/internal/wire/binderv1"
)

// CloseContext bounds the closing of a binding: by the host's timeout, and by
// CloseGrace once the stream has ended. unbind is nil if none came.
func CloseContext(stream context.Context, unbind *pb.Unbind) (context.Context, context.CancelFunc) {
	timeout := time.Duration(unbind.GetTimeoutNanos())
	if unbind == nil {
		timeout = CloseGrace
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(stream))
	context.AfterFunc(stream, func() { time.AfterFunc(CloseGrace, cancel) })
	if timeout > 0 {
		return context.WithTimeout(ctx, timeout)
	}
	return ctx, cancel
}
