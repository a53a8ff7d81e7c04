package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/streamhost/streamhost/core/config"
)

// streamhostCommand runs the command that was built beside this program.
func streamhostCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(filepath.Dir(os.Args[0]), "streamhost"), args...)
	cmd.Stderr = os.Stderr
	return cmd
}

// command is `streamhost send`, `tail` or `run`, by the job's mode.
type command struct {
	cmd           *exec.Cmd
	stdin         io.Closer
	lines         *bufio.Writer
	before, after []byte // what surrounds a payload in its line
	read          chan struct{}
}

func openCommand(j job, t *tally) (client, error) {
	if j.Mode == load {
		return openConfig(j, t)
	}
	args := map[mode][]string{publish: {"send", "out"}, consume: {"tail", "in", "--group", j.Group}, process: {"run"}}[j.Mode]
	args = append(args, "-c", configFile)
	for _, pair := range j.settings("in", "out") {
		args = append(args, "--set", pair)
	}
	c := &command{after: []byte("\n"), read: make(chan struct{})}
	if j.Feature == asJSON {
		table, err := json.Marshal(headers(j.Headers))
		if err != nil {
			return nil, err
		}
		args, c.before, c.after = append(args, asJSON), []byte(`{"payload":`), fmt.Appendf(nil, `,"headers":%s}`+"\n", table)
	}
	c.cmd = streamhostCommand(args...)
	stdin, err := c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if j.sends() {
		c.stdin, c.lines = stdin, bufio.NewWriterSize(stdin, 64<<10)
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(c.read)
		lines := bufio.NewScanner(stdout)
		lines.Buffer(make([]byte, 64<<10), 2*j.Size+4096)
		for lines.Scan() {
			body := lines.Bytes()
			if at := bytes.Index(body, []byte(`{"n":`)); j.Feature == asJSON && at >= 0 {
				body = body[at : at+bytes.IndexByte(body[at:], '}')+1]
			}
			t.got(body, true)
		}
		t.fail(errors.Join(errors.New("the command ended"), lines.Err()))
	}()
	return c, nil
}

func (c *command) send(_ int, body []byte) (err error) {
	for _, part := range [...][]byte{c.before, body, c.after} {
		_, err = c.lines.Write(part) // an error stays
	}
	return err
}

// flush ends `send`, whose exit is its only word that all is confirmed.
func (c *command) flush() error {
	if c.lines == nil || c.cmd.ProcessState != nil {
		return nil
	}
	return errors.Join(c.lines.Flush(), c.stdin.Close(), c.wait())
}

func (c *command) close() error {
	if c.cmd.ProcessState != nil {
		return nil
	}
	return errors.Join(c.cmd.Process.Signal(syscall.SIGTERM), c.wait())
}

func (c *command) wait() error {
	<-c.read
	return c.cmd.Wait()
}

// loader reads a configuration of many bindings for each "message", as a library or with `config check`.
type loader struct {
	closers
	job  job
	file string
}

func openConfig(j job, _ *tally) (client, error) {
	text := []byte("spring.cloud.stream:\n  default-binder: memory\n  bindings:\n")
	for i := range j.Pairs {
		text = fmt.Appendf(text, `    f%[1]d-in-0:
      destination: orders-%[1]d
      group: ${spring.application.name:billing}
      consumer: {concurrency: 4, max-attempts: 5}
    f%[1]d-out-0:
      destination: invoices-%[1]d
      producer: {partition-key-expression: payload.customer, partition-count: 8, partition-hash: hash-code}
`, i)
	}
	l := &loader{job: j, file: j.In + ".yml"}
	return l, os.WriteFile(l.file, text, 0o600)
}

func (l *loader) send(int, []byte) error {
	if l.job.Client == "command" {
		return streamhostCommand("config", "check", "-c", l.file).Run()
	}
	cfg, err := config.Load(config.Files(l.file))
	if err == nil && len(cfg.BindingNames()) != 2*l.job.Pairs {
		err = fmt.Errorf("%d bindings were loaded", len(cfg.BindingNames()))
	}
	return err
}
