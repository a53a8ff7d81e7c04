package testbroker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Shared is the brokers and the database that tests find through the environment.
type Shared struct {
	// Env has the variables for the brokers, as NAME=value.
	Env []string
	// Missing says why a broker could not be had; it is nil if all are there.
	Missing error

	clusters []*Cluster
}

// StartShared starts, under dir, each broker that the environment does not already name, with all
// its listeners. The brokers end with [Shared.Stop], and on Linux with this process at the latest.
func StartShared(ctx context.Context, dir string) (*Shared, error) {
	return startShared(ctx, dir, false)
}

func startShared(ctx context.Context, dir string, detached bool) (*Shared, error) {
	certs, err := NewCertificates(filepath.Join(dir, "tls"))
	if err != nil {
		return nil, err
	}
	brokers := []struct {
		name, variable string
		start          func(context.Context, Options) (*Cluster, error)
		config         []string
	}{
		{"RabbitMQ", EnvRabbit, StartRabbit, nil},
		// Nobody kills this node, so a busy machine is the only reason for a late heartbeat.
		{"Kafka", EnvKafka, StartKafka, []string{"broker.session.timeout.ms=60000"}},
		{"PostgreSQL", EnvPostgres, StartPostgres, nil},
	}
	var (
		s   Shared
		env = map[string]string{}
		mu  sync.Mutex
		wg  sync.WaitGroup
	)
	for _, b := range brokers {
		if given := os.Getenv(b.variable); given != "" {
			s.Env = append(s.Env, b.variable+"="+given)
			continue
		}
		wg.Go(func() {
			c, err := b.start(ctx, Options{
				Secure: true, Admin: true, Config: b.config,
				dir: filepath.Join(dir, strings.ToLower(b.name)), certs: &certs, detached: detached,
			})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				s.Missing = errors.Join(s.Missing, fmt.Errorf("no %s: %w", b.name, err))
				return
			}
			s.clusters = append(s.clusters, c)
			maps.Copy(env, c.Env)
		})
	}
	wg.Wait()
	for name, value := range env {
		s.Env = append(s.Env, name+"="+value)
	}
	slices.Sort(s.Env)
	return &s, nil
}

// Stop ends the brokers that were started, and leaves those from the environment alone.
func (s *Shared) Stop() error {
	var errs []error
	for _, c := range s.clusters {
		errs = append(errs, c.Stop())
	}
	return errors.Join(errs...)
}

// record identifies a detached process. The command line guards against a reused id.
type record struct {
	PID     int
	Command string
	// Dir has its data.
	Dir string
}

func (r record) running() bool { return r.Command != "" && commandLine(r.PID) == r.Command }

const (
	recordsFile = "processes.json"
	envFile     = "env"
	nodesDir    = "nodes"
)

// Up starts the shared brokers so that they outlive this process, and writes their variables to the
// file env in dir, for a shell to source. It does nothing if they are running already, and starts
// none if one cannot be had.
func Up(ctx context.Context, dir string) error {
	records, err := readRecords(dir)
	if err != nil {
		return err
	}
	if len(records) > 0 && !slices.ContainsFunc(records, func(r record) bool { return !r.running() }) {
		return nil
	}
	if err := Down(ctx, dir); err != nil {
		return err
	}
	// A shell may still export the variables of brokers that have gone down since.
	if ca := os.Getenv(EnvCA); strings.HasPrefix(ca, filepath.Join(dir, nodesDir)) {
		return fmt.Errorf("the environment describes earlier brokers of %s: unset the STREAMHOST_TEST_* variables", dir)
	}
	s, err := startShared(ctx, filepath.Join(dir, nodesDir), true)
	if err != nil {
		return err
	}
	if err = s.Missing; err == nil {
		err = s.save(dir)
	}
	if err != nil {
		return errors.Join(err, s.Stop())
	}
	return nil
}

func (s *Shared) save(dir string) error {
	var records []record
	for _, c := range s.clusters {
		for _, p := range c.processes() {
			r := record{p.cmd.Process.Pid, commandLine(p.cmd.Process.Pid), c.dir}
			if r.Command == "" {
				return fmt.Errorf("ps does not show process %d, so it could not be stopped later", r.PID)
			}
			records = append(records, r)
		}
	}
	data, err := json.Marshal(records)
	if err != nil {
		return err
	}
	lines := make([]string, len(s.Env))
	for i, line := range s.Env {
		name, value, _ := strings.Cut(line, "=")
		if strings.ContainsAny(value, " \t'\"\\$`&;|<>()~") {
			value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
		lines[i] = name + "=" + value
	}
	return errors.Join(
		writeLines(filepath.Join(dir, recordsFile), string(data)),
		writeLines(filepath.Join(dir, envFile), lines...),
	)
}

// Down ends the processes that [Up] started in dir, by id, and deletes what it wrote there.
func Down(ctx context.Context, dir string) error {
	records, err := readRecords(dir)
	if err != nil {
		return err
	}
	for _, r := range records {
		if err := r.kill(ctx); err != nil {
			return fmt.Errorf("stopping process %d: %w", r.PID, err)
		}
	}
	var errs []error
	for _, r := range records {
		errs = append(errs, os.RemoveAll(r.Dir))
	}
	for _, name := range []string{envFile, nodesDir, recordsFile} {
		errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}

func (r record) kill(ctx context.Context) error {
	if !r.running() {
		return nil
	}
	p, err := os.FindProcess(r.PID)
	if err != nil {
		return err
	}
	if err := p.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	for r.running() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

func readRecords(dir string) ([]record, error) {
	data, err := os.ReadFile(filepath.Join(dir, recordsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var records []record
	err = json.Unmarshal(data, &records)
	return records, err
}

// commandLine returns a process's arguments, or nothing if there is no such process.
func commandLine(pid int) string {
	out, _ := runTool(context.Background(), nil, "ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid))
	return strings.TrimSpace(out)
}
