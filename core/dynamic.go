package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// dynamicOutputs caches the outputs of destinations that are named at run time.
// Only idle ones are evicted, so that no message is lost or overtaken.
type dynamicOutputs struct {
	// bindings remembers the names that turned out to be bindings.
	bindings sync.Map

	mu      sync.Mutex
	entries []*dynamicOutput // least recently used first
	closed  bool
	closing sync.WaitGroup
}

type dynamicOutput struct {
	*output
	name, binder string
	users        int
}

// acquire returns the output for a name, which stays bound until it is released.
func (c *dynamicOutputs) acquire(h *Host, name, binder string) (*output, error) {
	if known, ok := c.bindings.Load(name); ok {
		return known.(*output), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errShutDown
	}
	at := slices.IndexFunc(c.entries, func(e *dynamicOutput) bool { return e.name == name && e.binder == binder })
	if at >= 0 {
		entry := c.entries[at]
		entry.users++
		c.entries = append(slices.Delete(c.entries, at, at+1), entry)
		return entry.output, nil
	}
	binding, err := h.resolve(name, outputSuffix, ifConfigured)
	switch allowed := h.config.DynamicDestinations; {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	case binding.Declared || h.findOutput(binding.Name) != nil:
		out, err := h.output(name, ifConfigured)
		if err == nil {
			c.bindings.Store(name, out)
		}
		return out, err
	case name == "":
		return nil, fmt.Errorf("%w: the destination's name is empty", ErrRefused)
	case len(allowed) > 0 && !slices.Contains(allowed, name):
		return nil, fmt.Errorf("%w: %q is not a binding, and is not listed in dynamic-destinations", ErrRefused, name)
	}
	if binder != "" {
		binding.Binder = binder
	}
	c.evict(h, h.config.DynamicDestinationCacheSize-1)
	entry := &dynamicOutput{output: h.newOutput(binding), name: name, binder: binder, users: 1}
	c.entries = append(c.entries, entry)
	return entry.output, nil
}

func (c *dynamicOutputs) release(out *output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range slices.Backward(c.entries) {
		if entry.output == out {
			entry.users--
			return
		}
	}
}

func (c *dynamicOutputs) evict(h *Host, keep int) {
	excess := len(c.entries) - keep
	c.entries = slices.DeleteFunc(c.entries, func(entry *dynamicOutput) bool {
		if excess <= 0 || entry.users > 0 || entry.outbox.size() > 0 {
			return false
		}
		excess--
		c.closing.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), h.config.ShutdownGrace)
			defer cancel()
			if err := entry.close(ctx); err != nil {
				h.log.Warn("closing a dynamic destination", "error", err)
			}
		})
		return true
	})
}

func (c *dynamicOutputs) all() []*output {
	c.mu.Lock()
	defer c.mu.Unlock()
	outputs := make([]*output, len(c.entries))
	for i, entry := range c.entries {
		outputs[i] = entry.output
	}
	return outputs
}

// close returns the outputs that are left to close.
func (c *dynamicOutputs) close() []*output {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.closing.Wait()
	return c.all()
}

func (h *Host) outputsWithDynamic() []*output { return append(h.allOutputs(), h.dynamic.all()...) }
