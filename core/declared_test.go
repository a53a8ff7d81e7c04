package core_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
	"github.com/streamhost/streamhost/sdk"
)

func TestSettingsThatTheBinderDeclaresItCannotHonour(t *testing.T) {
	const (
		partitionedIn  = "bindings.in.consumer.partitioned=true bindings.in.consumer.instance-count=4 bindings.in.consumer.instance-index=0"
		partitionedOut = "bindings.out.producer.partition-key-expression=payload bindings.out.producer.partition-count=4"
		byKey          = "bindings.in.consumer.ordering=key"
	)
	for name, c := range map[string]struct {
		can            sdk.Capabilities
		limits         sdk.Limits
		settings, want string
	}{
		"nothing declared":    {settings: partitionedIn + " " + partitionedOut + " " + byKey},
		"nothing needed":      {can: sdk.Capabilities{Unordered: true, Duplicates: true, NoPartitions: true}},
		"keys, no order":      {can: sdk.Capabilities{Unordered: true}, settings: byKey, want: "consumer.ordering"},
		"keys, lost place":    {can: sdk.Capabilities{ReleaseLosesPlace: true}, settings: byKey, want: "consumer.ordering"},
		"partition, no order": {can: sdk.Capabilities{Unordered: true}, settings: partitionedIn, want: "in order"},
		"partitioned input":   {can: sdk.Capabilities{NoPartitions: true}, settings: partitionedIn, want: "consumer.partitioned"},
		"partitioned output":  {can: sdk.Capabilities{NoPartitions: true}, settings: partitionedOut, want: "partition key"},
		"silent loss":         {can: sdk.Capabilities{DropsUnroutable: true}, want: "producer.required-groups"},
		"required group":      {can: sdk.Capabilities{DropsUnroutable: true}, settings: "bindings.out.producer.required-groups=g"},
		"accepted loss":       {can: sdk.Capabilities{DropsUnroutable: true}, settings: "bindings.out.producer.allow-unroutable=true"},
		"at every limit": {
			limits:   sdk.Limits{Partitions: 4, DestinationBytes: len("d.g.retry.500ms"), GroupBytes: len("g.retry.500ms")},
			settings: partitionedIn + " " + partitionedOut,
		},
		"many instances":      {limits: sdk.Limits{Partitions: 3}, settings: partitionedIn, want: "limit of 3"},
		"many partitions":     {limits: sdk.Limits{Partitions: 3}, settings: partitionedOut, want: "limit of 3"},
		"long destination":    {limits: sdk.Limits{DestinationBytes: 10}, settings: "bindings.out.destination=elevenbytes", want: "elevenbytes"},
		"long required group": {limits: sdk.Limits{GroupBytes: 10}, settings: "bindings.out.producer.required-groups=elevenbytes", want: "elevenbytes"},
		"long dead letters":   {limits: sdk.Limits{DestinationBytes: 6}, want: "d.g.dlq"},
		"long retry name":     {limits: sdk.Limits{GroupBytes: 11}, want: "g.retry.500ms"},
		"long return path":    {limits: sdk.Limits{GroupBytes: 7}, want: "g.return"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				r := newRig(t)
				r.spec.Capabilities, r.spec.Limits = c.can, c.limits
				host := r.host(strings.Fields("bindings.in.destination=d bindings.in.group=g bindings.out.destination=d " + c.settings)...)
				core.Consume(host, "in", new(seen[int]).handle)
				core.Output[int](host, "out")
				if err := host.Start(t.Context()); c.want == "" {
					must(t, err)
				} else {
					mentions(t, err, c.want)
				}
			})
		})
	}
}

func TestMessagesPastTheBindersLimitsAreRefused(t *testing.T) {
	bubble(t, func(t *testing.T) {
		r := newRig(t)
		r.spec.Limits = sdk.Limits{MessageBytes: 1000, KeyBytes: 4, Headers: 2, HeaderBytes: 200}
		host := r.host("bindings.out.destination=d", "bindings.out.producer.required-groups=g")
		out := core.Output[string](host, "out")
		must(t, host.Start(t.Context()))
		must(t, out.Send(t.Context(), "fits", core.Key([]byte("four")), core.Header("a", 1)))
		for want, err := range map[string]error{
			"carries 1000": out.Send(t.Context(), strings.Repeat("x", 1000)),
			"its key":      out.Send(t.Context(), "", core.Key([]byte("fives"))),
			"3 headers":    out.Send(t.Context(), "", core.Header("a", 1), core.Header("b", 2)),
			"carries 200":  out.Send(t.Context(), "", core.Header("a", strings.Repeat("x", 200))),
		} {
			mentions(t, err, want)
			equal(t, errors.Is(err, sdk.ErrTooLarge), true)
		}
	})
}
