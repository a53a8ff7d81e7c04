package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/streamhost/streamhost/bench/internal/peer"
	"github.com/streamhost/streamhost/bench/internal/work"
)

// command is `streamhost send`, `tail` or `run`, by the job's mode.
type command struct {
	cmd   *exec.Cmd
	sends bool
	stdin io.Closer
	lines *bufio.Writer
}

func openCommand(j work.Job, t *work.Tally) (work.Client, error) {
	args := map[work.Mode][]string{
		work.Publish: {"send", "out", "--json"}, work.Consume: {"tail", "in", "--group", j.Group}, work.Process: {"run"},
	}[j.Mode]
	for _, pair := range j.Set {
		args = append(args, "--set", pair)
	}
	cmd := exec.Command(filepath.Join(filepath.Dir(os.Args[0]), "streamhost"), args...)
	cmd.Stdout, cmd.Stderr = lineCounter{t}, os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if j.Mode == work.Process {
		go func() { t.Fail(countStored(j, t)) }()
	}
	return &command{cmd, j.Sends(), stdin, bufio.NewWriterSize(stdin, 64<<10)}, cmd.Start()
}

// countStored follows the growth of the output, since a command cannot be watched from inside.
func countStored(j work.Job, t *work.Tally) error {
	admin, err := peer.KafkaAdmin(j)
	for stored := 0; err == nil; time.Sleep(50 * time.Millisecond) {
		if stored, err = peer.Records(context.Background(), admin, j.Out); err == nil {
			t.Add(stored - t.Count())
		}
	}
	return err
}

type lineCounter struct{ tally *work.Tally }

func (c lineCounter) Write(text []byte) (int, error) {
	c.tally.Add(bytes.Count(text, []byte{'\n'}))
	return len(text), nil
}

func (c *command) Send(o work.Order) error {
	_, err := fmt.Fprintf(c.lines, `{"key":"%s","headers":{"%s":"%d"},"payload":{"id":%[3]d,"customer":"%[1]s","cents":%[4]d,"note":"%[5]s"}}`+"\n",
		o.Customer, work.EventHeader, o.ID, o.Cents, o.Note)
	return err
}

// Close waits for the exit, which is how `send` says that all is confirmed.
func (c *command) Close() error {
	if c.sends {
		return errors.Join(c.lines.Flush(), c.stdin.Close(), c.cmd.Wait())
	}
	return errors.Join(c.cmd.Process.Signal(syscall.SIGTERM), c.cmd.Wait())
}
