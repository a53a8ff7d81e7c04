package main

import (
	"context"
	"maps"
	"slices"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/core/config"
	_ "github.com/streamhost/streamhost/core/schemaregistry" // the command reads and writes every format
	"github.com/streamhost/streamhost/internal/serde"
)

// mirrorSerialization gives a side that has no format from a schema registry that of the
// binding's other side, or else of another binding of the destination. The host reports any fault.
func (t *target) mirrorSerialization(input bool) {
	if t.serialization(t.Binding, input) != nil {
		return
	}
	for _, b := range append([]config.Binding{t.Binding}, t.neighbours()...) {
		for _, side := range []bool{input, !input} {
			if properties := t.serialization(b, side); properties != nil && b.Binder == t.Binder {
				for _, name := range slices.Sorted(maps.Keys(properties)) {
					t.set("serialization["+name+"]", properties[name])
				}
				return
			}
		}
	}
}

func (t *target) serialization(b config.Binding, input bool) map[string]string {
	spec := t.plugin.spec
	side := serde.Binding{Input: input, Native: b.Producer.NativeEncoding, Own: b.Serialization, Spec: spec}
	side.BinderValues, _, _ = t.plugin.Options(spec)
	if input {
		side.Native = b.Consumer.NativeDecoding
		side.Values, _, _ = t.plugin.ConsumerOptions(spec, b.Name)
	} else {
		side.Values, _, _ = t.plugin.ProducerOptions(spec, b.Name)
	}
	properties, _ := side.Properties()
	return properties
}

// showFields decodes what is in a registry's format. Where the registry fails, that fails
// a selection by payload, and all else goes on with the bytes.
func (p *parked) showFields(ctx context.Context, m *core.ParkedMessage) (err error) {
	if p.undecoded {
		return nil
	}
	m.Message, err = core.AsJSON(ctx, m.Message)
	if err == nil || p.filter.payload != "" {
		return err
	}
	p.undecoded = true
	p.app.console.say("warning: payloads are shown as they are stored: %v", err)
	return nil
}
