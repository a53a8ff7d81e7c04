package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/streamhost/streamhost/sdk"
)

// someFail is the feature by which one message in a hundred fails once, and comes back during the run.
const someFail = "1% failing"

const retryDelays = "bindings.in.consumer.retry-delays=100ms"

// retryScenarios compare an input with itself when nothing fails.
func retryScenarios() (all []scenario) {
	for _, broker := range []string{rabbit, kafka} {
		healthy := field{broker, consume, 0}.streamhost().with("streamhost, none failing", set(retryDelays)).as(undisturbed)
		all = append(all, scenario{
			name:        brokerNames[broker] + " consume with " + someFail,
			contestants: []contestant{healthy.with(plain, func(j *job) { j.Feature = someFail }).as(ours), healthy},
			// The failing messages are counted too, so this leaves the healthy ones 0.9 of their rate.
			targets: []target{faster(0.91, "none failing", undisturbed)},
		})
	}
	return all
}

var errOnPurpose = errors.New("failed on purpose")

func (h *host) failSome(_ context.Context, m bytesMessage) error {
	if m.Retries > 0 {
		return nil
	}
	h.tally.got(m.Payload, rightHeader(&m.Metadata))
	if number(m.Payload)%100 == 0 {
		return errOnPurpose
	}
	return nil
}

// deleteRetries removes where a job's retries have waited, which only its binder knows.
func deleteRetries(j job) error {
	ctx, options := context.Background(), sdk.Options{"addresses": rabbitURL(), "brokers": kafkaBrokers()[0]}
	binder, err := linkable[j.Broker].Open(ctx, sdk.Config{Options: options, MaxMessageBytes: j.Size, Logger: slog.Default()})
	if err != nil {
		return err
	}
	return errors.Join(binder.(sdk.Deleter).Delete(ctx, j.In, []string{j.Group}, 0), binder.Close(ctx))
}
