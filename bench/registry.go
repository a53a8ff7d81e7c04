package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/streamhost/streamhost/internal/testbroker"
)

// registryVariable tells the workers where the schema registry is.
const registryVariable = "STREAMHOST_BENCH_REGISTRY"

func useAvro(j *job) {
	j.Feature = typedAvro
	set("default.serialization.value.serializer=avro", "default.serialization.schema.registry.url=${"+registryVariable+"}")(j)
}

// withRegistry has a schema registry run for as long as a scenario that needs one does.
func withRegistry(ctx context.Context, s scenario, run func() (runs, error)) (runs, error) {
	if !slices.ContainsFunc(s.contestants, func(c contestant) bool { return c.job.Feature == typedAvro }) {
		return run()
	}
	registry, err := testbroker.StartApicurio(ctx, testbroker.Options{})
	if err != nil {
		return nil, err
	}
	var measured runs
	if err = os.Setenv(registryVariable, registry.Addr()); err == nil {
		measured, err = run()
	}
	return measured, errors.Join(err, registry.Stop())
}
