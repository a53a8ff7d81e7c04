package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// Config is a resolved configuration. [Load] makes one.
type Config struct {
	// Registry lists folders of binder manifests, as absolute paths.
	Registry []string
	// Dirs lists the folders of the configuration files, as absolute paths.
	Dirs []string
	// Profiles lists the active profiles, of which later ones win.
	Profiles []string
	// Functions is function.definition: "a|b;c" gives [[a b] [c]].
	Functions         [][]string
	RoutingExpression string
	// DynamicDestinations lists the undeclared destinations that may be sent to. Empty allows all.
	DynamicDestinations         []string
	DynamicDestinationCacheSize int
	// BindingRetryInterval is zero if a failed binding should stop start-up.
	BindingRetryInterval time.Duration
	ShutdownGrace        time.Duration
	// SendTimeout applies to sends whose context has no deadline.
	SendTimeout    time.Duration
	MaxMessageSize int
	Pipes          map[string]Pipe
	// Warnings name keys that are unknown or have no effect, each with its file and line.
	Warnings []string

	store    *store
	resolver *resolver

	bindings     directory
	bindingNames []string
	// renames is keyed by the squashed name.
	renames map[string]string
	// defaults are what every binding starts from, in rising order.
	defaults  [][]match
	instances instances

	defaultBinder       string
	defaultBinderSource *entry
	binders             []*declaredBinder
	// sections holds, by the squashed word, a key under each <word>.binder, .bindings or .default.
	sections map[string]match
	// strays are the entries below our roots that turned out to be none of ours.
	strays map[*entry]bool
	// extensions caches a directory for each binder's per-binding keys.
	extensions sync.Map
}

// Pipe moves messages from one binding to another, without any code.
type Pipe struct {
	From      string `option:"from" doc:"The binding or destination to read."`
	To        string `option:"to" doc:"The binding or destination to write."`
	Filter    string `option:"filter" doc:"An expression. Messages for which it is false are acknowledged and not passed on."`
	Transform string `option:"transform" doc:"An expression that gives the new payload."`
}

// Load reads and checks the configuration. Its error has a line for each fault,
// with the file, the line and the key.
func Load(options ...Option) (*Config, error) {
	s := &sources{inputs{environ: os.Environ()}}
	for _, option := range options {
		option(s)
	}
	l, err := read(s.inputs)
	if err != nil {
		return nil, err
	}
	c := &Config{Dirs: l.dirs, Profiles: l.profiles, store: l.store, resolver: l.resolver, sections: map[string]match{}, strays: map[*entry]bool{}}
	r := l.report
	c.readHost(r)
	c.readBinders(r)
	c.readBindings(r)
	c.readPipes(r)
	c.checkValues(r)
	if err := r.err(); err != nil {
		return nil, err
	}
	c.Warnings = r.warnings
	return c, nil
}

func (c *Config) readHost(r *report) {
	p := newPicker(hostTable, c.resolver, r)
	for _, m := range p.add(c.store.effective.whole(streamRoot, functionRoot)) {
		c.sortOut(m, r)
	}
	var keys hostKeys
	p.decode(&keys)
	p.atLeast(1, "stream.dynamic-destination-cache-size", "stream.max-message-size", "stream.send-timeout")
	p.atLeast(0, "stream.shutdown-grace", "stream.instance-index", "stream.instance-count")

	stream := keys.Stream
	c.RoutingExpression = strings.TrimSpace(keys.RoutingExpression)
	c.DynamicDestinations, c.DynamicDestinationCacheSize = stream.DynamicDestinations, stream.DynamicDestinationCacheSize
	c.BindingRetryInterval, c.ShutdownGrace = max(stream.BindingRetryInterval, 0), stream.ShutdownGrace
	c.SendTimeout, c.MaxMessageSize = stream.SendTimeout, int(stream.MaxMessageSize)
	c.defaultBinder, c.defaultBinderSource = strings.TrimSpace(stream.DefaultBinder), p.sources["stream.default-binder"]
	c.instances = c.platformInstance(p).with(p, "stream.", stream.InstanceCount, stream.InstanceIndex, stream.InstanceIndexList)
	for _, definition := range splitList(keys.Definition, ";") {
		functions := splitList(definition, "|,")
		p.require(len(functions) > 0, "function.definition", "want names of functions, as in a|b;c")
		c.Functions = append(c.Functions, functions)
	}
	if stream.Routing && c.Functions == nil {
		c.Functions = [][]string{{"functionRouter"}}
	}
	c.renames = map[string]string{}
	for _, m := range c.store.effective.under(streamRoot.with("function", "bindings")) {
		v, _ := p.resolve(sdk.Option{Type: sdk.TypeList}, m.entry) // as a list, for whose items only blanks do not count
		c.renames[m.rest.squashed()] = strings.TrimSpace(v.text)
	}
	for _, list := range stream.Registry {
		for _, dir := range filepath.SplitList(list) {
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(p.sources["stream.registry"].dir, dir)
			}
			dir, err := filepath.Abs(dir)
			p.require(err == nil, "stream.registry", "%v", err)
			c.Registry = append(c.Registry, dir)
		}
	}
}

// platformInstance returns the index that Cloud Foundry and the like give each instance.
func (c *Config) platformInstance(p *picker) instances {
	for _, name := range []string{"INSTANCE_INDEX", "CF_INSTANCE_INDEX"} {
		if e := c.store.lookup(name); e != nil && e.text != "" && p.sources["stream.instance-index"] == nil {
			v, _ := p.resolve(sdk.Option{Type: sdk.TypeInt}, e)
			index, ok := newSegment(strings.TrimSpace(v.text)).index()
			if !ok {
				p.report.fail(e, "want a whole number from 0")
			}
			return instances{indexes: []int{index}, source: e}
		}
	}
	return instances{indexes: []int{0}}
}

// sortOut deals with a key below our roots that is not one of hostKeys.
func (c *Config) sortOut(m match, r *report) {
	if m.liesUnder(bindingsRoot, defaultRoot, bindersRoot, pipesRoot, pollerRoots[1]) {
		return
	}
	below, inStream := m.cut(streamRoot)
	if word, ok := binderWord(below); ok && inStream {
		if key := word.squashed(); c.sections[key].entry == nil || m.strict && !c.sections[key].strict {
			c.sections[key] = m.at(word)
		}
		return
	}
	c.strays[m.entry] = true
	if m.loose {
		// Variables such as STREAMHOST_PORT, which Kubernetes sets, are not meant for us.
		if hint := hostTable.hint(m, r); hint != "" {
			r.warn(m.entry, "unknown variable%s", hint)
		}
		return
	}
	if key, ok := nearestSection(below); ok && inStream {
		r.object(m.entry, "unknown key; did you mean %s?", key)
	} else if len(below.rest) != 1 || m.text != "" {
		hostTable.unknown(m, r)
	}
}

func (c *Config) readBindings(r *report) {
	for _, root := range pollerRoots {
		var level []match
		matches := c.store.effective.under(root)
		p := newPicker(pollerTable, c.resolver, r)
		p.unknown(p.add(matches))
		for _, m := range matches {
			level = append(level, m.at(slices.Concat(parsePath("producer.poller"), m.rest)))
		}
		c.defaults = append(c.defaults, level)
	}
	// The words of STREAMHOST_DEFAULT_BINDER also spell default.binder.
	defaults := slices.DeleteFunc(c.store.effective.under(defaultRoot), func(m match) bool { return hostTable.takes(m.whole()) })
	c.defaults = append(c.defaults, defaults)
	c.bindings = newDirectory(c.store, []path{bindingsRoot}, bindingTable.takes)
	for _, m := range slices.Concat(newPicker(bindingTable, c.resolver, r).add(defaults), c.bindings.unknown) {
		c.unknownInBinding(m, r)
	}
	c.bindingNames = c.bindings.names()
	partitionKeys := map[string]string{} // an example for each partitioned destination
	var byMessageKey []string
	for _, name := range c.bindingNames {
		if strings.TrimSpace(name) == "" {
			r.fail(c.bindings.named(name)[0].entry, "a binding needs a name")
		}
		b, _ := c.binding(name, r)
		if b.Producer.PartitionKeyExpression+b.Producer.PartitionKeyExtractorName != "" {
			partitionKeys[b.Destination] = cmp.Or(b.Producer.PartitionKeyExpression, "payload.id")
		}
		if b.Consumer.Ordering == OrderingKey && b.Consumer.OrderingKeyExpression == "" {
			byMessageKey = append(byMessageKey, name)
		}
	}
	for _, name := range byMessageKey {
		b, p := c.binding(name, r)
		b.checkOrdering(p, partitionKeys)
	}
	if len(c.bindingNames) == 0 {
		c.binding("default", r)
	}
}

func (c *Config) readPipes(r *report) {
	c.Pipes = map[string]Pipe{}
	readEach(c, pipesRoot, pipeTable, r, func(name string, pipe Pipe, matches []match, _ *picker) {
		pipe.From, pipe.To = strings.TrimSpace(pipe.From), strings.TrimSpace(pipe.To)
		if pipe.From == "" || pipe.To == "" {
			r.fail(matches[0].entry, "the pipe %s needs both from and to", name)
		}
		c.Pipes[name] = pipe
	})
}

// readEach decodes the keys below each name in a section.
func readEach[T any](c *Config, root path, t *table, r *report, use func(name string, keys T, matches []match, p *picker)) {
	d := newDirectory(c.store, []path{root}, t.takes)
	newPicker(t, c.resolver, r).unknown(d.unknown)
	for _, name := range d.names() {
		p := newPicker(t, c.resolver, r)
		p.add(d.named(name))
		var keys T
		p.decode(&keys)
		use(name, keys, d.named(name), p)
	}
}

// checkValues resolves the keys that only binders read, so that a missing
// placeholder shows before any of them starts.
func (c *Config) checkValues(r *report) {
	for _, e := range c.store.effective {
		if !e.whole().liesUnder(ourRoots...) {
			checkRoot(e, r)
		} else if v := c.resolver.resolve(e); v.err != nil && !c.strays[e] {
			r.fail(e, "%v", v.err)
		}
	}
}
