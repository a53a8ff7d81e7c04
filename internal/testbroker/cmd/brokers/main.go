// Command brokers starts and stops the brokers that the tests share. The Makefile runs it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/streamhost/streamhost/internal/testbroker"
)

const usage = `usage:
  brokers up DIR          start RabbitMQ, Kafka and PostgreSQL, and write their addresses to DIR/env
  brokers down DIR        stop them and delete their data
  brokers run COMMAND...  run a command with those servers, and stop those started for it`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) >= 2 && args[0] == "run" {
		return run(ctx, args[1:])
	}
	if len(args) != 2 {
		return errors.New(usage)
	}
	dir, err := filepath.Abs(args[1])
	if err != nil {
		return err
	}
	switch args[0] {
	case "up":
		if err := testbroker.Up(ctx, dir); err != nil {
			return err
		}
		fmt.Printf("The brokers are up. To use them: set -a; . %s; set +a\n", filepath.Join(args[1], "env"))
		return nil
	case "down":
		return testbroker.Down(ctx, dir)
	}
	return errors.New(usage)
}

func run(ctx context.Context, command []string) error {
	dir, err := os.MkdirTemp("", "streamhost-brokers-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shared, err := testbroker.StartShared(ctx, dir)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(os.Environ(), shared.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	err = errors.Join(cmd.Run(), shared.Stop())
	if shared.Missing == nil {
		return err
	}
	// Said last, so that it does not scroll away.
	skipped := fmt.Errorf("%w\nTests that need a missing broker were SKIPPED", shared.Missing)
	if err != nil || testbroker.InCI() {
		return errors.Join(err, skipped)
	}
	fmt.Fprintln(os.Stderr, skipped)
	return nil
}
