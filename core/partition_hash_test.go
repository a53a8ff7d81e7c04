package core_test

import (
	"strings"
	"testing"

	"github.com/streamhost/streamhost/core"
)

func TestSpringsPartitionHashIsNotGuessed(t *testing.T) {
	const count = "spring.cloud.stream.bindings.out.producer.partition-count=4"
	for name, test := range map[string]struct {
		key, selector, starts bool
	}{"key": {true, false, false}, "key and selector": {true, true, true}, "no key": {false, false, true}} {
		t.Run(name, func(t *testing.T) {
			host := newRig(t).host(count)
			core.Output[order](host, "out")
			if test.key {
				byID("out")(host)
			}
			if test.selector {
				core.SelectPartition(host, "out", func(any, int) int { return 0 })
			}
			err := host.Start(t.Context())
			if (err == nil) != test.starts || err != nil && !strings.Contains(err.Error(), "partition-hash=murmur2") {
				t.Fatalf("Start: %v", err)
			}
		})
	}
}
