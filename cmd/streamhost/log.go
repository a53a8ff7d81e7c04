package main

import (
	"context"
	"log/slog"
)

// logger returns the log of hosts and plugins, without the records that take accepts.
func (a *app) logger(take func(slog.Record) bool) *slog.Logger {
	level := slog.LevelWarn
	if a.verbose {
		level = slog.LevelDebug
	}
	return slog.New(logFilter{slog.NewTextHandler(a.console, &slog.HandlerOptions{Level: level}), take})
}

// isNoNews recognizes the host's warnings of a failed SendAsync, which
// send reports with its line, and of a message that tail gives back on purpose.
func isNoNews(record slog.Record) bool {
	for attr := range record.Attrs {
		if attr.Equal(slog.String("reason", "async-send-failed")) || attr.Equal(slog.String("error", errNotPrinted.Error())) {
			return true
		}
	}
	return false
}

type logFilter struct {
	slog.Handler
	take func(slog.Record) bool
}

func (f logFilter) Handle(ctx context.Context, record slog.Record) error {
	if f.take != nil && f.take(record) {
		return nil
	}
	return f.Handler.Handle(ctx, record)
}

func (f logFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logFilter{f.Handler.WithAttrs(attrs), f.take}
}
