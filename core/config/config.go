package config

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/streamhost/streamhost/core/config/internal/layers"
	"github.com/streamhost/streamhost/core/config/internal/pick"
	"github.com/streamhost/streamhost/core/config/internal/property"
	"github.com/streamhost/streamhost/sdk"
)

// Config is a resolved configuration. [Load] makes one.
type Config struct {
	// ApplicationName is spring.application.name, which may be empty.
	ApplicationName string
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

	store    *layers.Store
	resolver *layers.Resolver

	bindings     pick.Directory
	bindingNames []string
	// renames is keyed by the squashed name.
	renames map[string]string
	// defaults are what every binding starts from, in rising order.
	defaults  [][]property.Match
	instances instances

	defaultBinder       string
	defaultBinderSource *property.Entry
	binders             []*declaredBinder
	// sections holds, by the squashed word, a key under each <word>.binder, .bindings or .default.
	sections map[string]property.Match
	// unclaimed holds the entries below our roots that turned out to be none of ours.
	unclaimed map[*property.Entry]bool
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
	s := &sources{layers.Inputs{Environ: os.Environ()}}
	for _, option := range options {
		option(s)
	}
	l, err := layers.Read(s.Inputs)
	if err != nil {
		return nil, err
	}
	c := &Config{Dirs: l.Dirs, Profiles: l.Profiles, store: l.Store, resolver: l.Resolver, sections: map[string]property.Match{}, unclaimed: map[*property.Entry]bool{}}
	r := l.Report
	c.readHost(r)
	c.readBinders(r)
	c.readBindings(r)
	c.readPipes(r)
	c.checkValues(r)
	if err := r.Err(); err != nil {
		return nil, err
	}
	c.Warnings = r.Warnings
	return c, nil
}

func (c *Config) readHost(r *property.Report) {
	p := pick.New(hostTable, c.resolver, r)
	for _, m := range p.Add(c.store.Effective.Whole(property.StreamRoot, property.FunctionRoot)) {
		c.sortOut(m, r)
	}
	var keys hostKeys
	p.Decode(&keys)
	p.AtLeast(1, "stream.dynamic-destination-cache-size", "stream.max-message-size", "stream.send-timeout")
	p.AtLeast(0, "stream.shutdown-grace", "stream.instance-index", "stream.instance-count")

	if e := c.store.Lookup("spring.application.name"); e != nil {
		// Only events need it, so a placeholder that is not set stops nothing.
		name, _ := pick.New(hostTable, c.resolver, new(property.Report)).Resolve(sdk.Option{Type: sdk.TypeText}, e)
		c.ApplicationName = strings.TrimSpace(name.Text)
	}
	stream := keys.Stream
	c.RoutingExpression = strings.TrimSpace(keys.RoutingExpression)
	c.DynamicDestinations, c.DynamicDestinationCacheSize = stream.DynamicDestinations, stream.DynamicDestinationCacheSize
	c.BindingRetryInterval, c.ShutdownGrace = max(stream.BindingRetryInterval, 0), stream.ShutdownGrace
	c.SendTimeout, c.MaxMessageSize = stream.SendTimeout, int(stream.MaxMessageSize)
	c.defaultBinder, c.defaultBinderSource = strings.TrimSpace(stream.DefaultBinder), p.Sources["stream.default-binder"]
	c.instances = c.platformInstance(p).with(p, "stream.", stream.InstanceCount, stream.InstanceIndex, stream.InstanceIndexList)
	for _, definition := range property.SplitList(keys.Definition, ";") {
		functions := property.SplitList(definition, "|,")
		p.Require(len(functions) > 0, "function.definition", "want names of functions, as in a|b;c")
		c.Functions = append(c.Functions, functions)
	}
	if stream.Routing && c.Functions == nil {
		c.Functions = [][]string{{"functionRouter"}}
	}
	c.renames = map[string]string{}
	for _, m := range c.store.Effective.Under(property.StreamRoot.With("function", "bindings")) {
		v, _ := p.Resolve(sdk.Option{Type: sdk.TypeList}, m.Entry) // as a list, for whose items only blanks do not count
		c.renames[m.Rest.Squashed()] = strings.TrimSpace(v.Text)
	}
	for _, list := range stream.Registry {
		for _, dir := range filepath.SplitList(list) {
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(p.Sources["stream.registry"].Dir, dir)
			}
			dir, err := filepath.Abs(dir)
			p.Require(err == nil, "stream.registry", "%v", err)
			c.Registry = append(c.Registry, dir)
		}
	}
}

// platformInstance returns the index that Cloud Foundry and the like give each instance.
func (c *Config) platformInstance(p *pick.Picker) instances {
	for _, name := range []string{"INSTANCE_INDEX", "CF_INSTANCE_INDEX"} {
		if e := c.store.Lookup(name); e != nil && e.Text != "" && p.Sources["stream.instance-index"] == nil {
			v, _ := p.Resolve(sdk.Option{Type: sdk.TypeInt}, e)
			index, ok := property.NewSegment(strings.TrimSpace(v.Text)).Index()
			if !ok {
				p.Report.Fail(e, "want a whole number from 0")
			}
			return instances{indexes: []int{index}, source: e}
		}
	}
	return instances{indexes: []int{0}}
}

// sortOut deals with a key below our roots that is not one of hostKeys.
func (c *Config) sortOut(m property.Match, r *property.Report) {
	if m.LiesUnder(bindingsRoot, defaultRoot, bindersRoot, pipesRoot, pollerRoots[1]) {
		return
	}
	below, inStream := m.Cut(property.StreamRoot)
	if word, ok := binderWord(below); ok && inStream {
		if key := word.Squashed(); c.sections[key].Entry == nil || m.Strict && !c.sections[key].Strict {
			c.sections[key] = m.At(word)
		}
		return
	}
	c.unclaimed[m.Entry] = true
	if m.Loose {
		// Variables such as STREAMHOST_PORT, which Kubernetes sets, are not meant for us.
		if hint := hostTable.Hint(m, r); hint != "" {
			r.Warn(m.Entry, "unknown variable%s", hint)
		}
		return
	}
	if key, ok := nearestSection(below); ok && inStream {
		r.Object(m.Entry, "unknown key; did you mean %s?", key)
	} else if len(below.Rest) != 1 || m.Text != "" {
		hostTable.Unknown(m, r)
	}
}

func (c *Config) readBindings(r *property.Report) {
	for _, root := range pollerRoots {
		var level []property.Match
		matches := c.store.Effective.Under(root)
		p := pick.New(pollerTable, c.resolver, r)
		p.Unknown(p.Add(matches))
		for _, m := range matches {
			level = append(level, m.At(slices.Concat(property.Parse("producer.poller"), m.Rest)))
		}
		c.defaults = append(c.defaults, level)
	}
	// The words of STREAMHOST_DEFAULT_BINDER also spell default.binder.
	defaults := slices.DeleteFunc(c.store.Effective.Under(defaultRoot), func(m property.Match) bool { return hostTable.Takes(m.Whole()) })
	c.defaults = append(c.defaults, defaults)
	c.bindings = pick.NewDirectory(c.store, []property.Path{bindingsRoot}, bindingTable.Takes)
	for _, m := range slices.Concat(pick.New(bindingTable, c.resolver, r).Add(defaults), c.bindings.Unknown) {
		c.unknownInBinding(m, r)
	}
	c.bindingNames = c.bindings.Names()
	partitionKeys := map[string]string{} // an example for each partitioned destination
	var byMessageKey []string
	for _, name := range c.bindingNames {
		if strings.TrimSpace(name) == "" {
			r.Fail(c.bindings.Named(name)[0].Entry, "a binding needs a name")
		}
		b, p := c.binding(name, r)
		b.checkRetryOrder(p)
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

func (c *Config) readPipes(r *property.Report) {
	c.Pipes = map[string]Pipe{}
	readEach(c, pipesRoot, pipeTable, r, func(name string, pipe Pipe, matches []property.Match, _ *pick.Picker) {
		pipe.From, pipe.To = strings.TrimSpace(pipe.From), strings.TrimSpace(pipe.To)
		if pipe.From == "" || pipe.To == "" {
			r.Fail(matches[0].Entry, "the pipe %s needs both from and to", name)
		}
		c.Pipes[name] = pipe
	})
}

// readEach decodes the keys below each name in a section.
func readEach[T any](c *Config, root property.Path, t *pick.Table, r *property.Report, use func(name string, keys T, matches []property.Match, p *pick.Picker)) {
	d := pick.NewDirectory(c.store, []property.Path{root}, t.Takes)
	pick.New(t, c.resolver, r).Unknown(d.Unknown)
	for _, name := range d.Names() {
		p := pick.New(t, c.resolver, r)
		p.Add(d.Named(name))
		var keys T
		p.Decode(&keys)
		use(name, keys, d.Named(name), p)
	}
}

// checkValues resolves the keys that only binders read, so that a missing
// placeholder shows before any of them starts.
func (c *Config) checkValues(r *property.Report) {
	for _, e := range c.store.Effective {
		if !e.Whole().LiesUnder(property.OurRoots...) {
			checkRoot(e, r)
		} else if v := c.resolver.Resolve(e); v.Err != nil && !c.unclaimed[e] {
			r.Fail(e, "%v", v.Err)
		}
	}
}
