package plan

import (
	"cmp"
	"fmt"

	"github.com/streamhost/streamhost/core/config"
	"github.com/streamhost/streamhost/internal/parking"
	"github.com/streamhost/streamhost/sdk"
)

// CheckInput refuses an input that needs what its binder declares that it lacks,
// or whose names are past the binder's limits, those of its parked messages included.
func CheckInput(binder *sdk.Spec, settings config.Consumer, subscriptions []sdk.ConsumerSpec) error {
	keepsOrder := !binder.Capabilities.Unordered && !binder.Capabilities.ReleaseLosesPlace
	if settings.Ordering == config.OrderingKey && !keepsOrder {
		return fmt.Errorf("consumer.ordering: the %s binder does not keep messages in order; remove the setting", binder.Name)
	}
	for _, spec := range subscriptions {
		if spec.Partitioned && binder.Capabilities.NoPartitions {
			return fmt.Errorf("consumer.partitioned: the %s binder has no partitions; remove the setting", binder.Name)
		}
		if spec.Partitioned && !keepsOrder {
			return fmt.Errorf("consumer.partitioned: the %s binder does not keep a partition in order; remove the setting", binder.Name)
		}
		parks := settings.OnFailure == config.OnFailurePark
		if err := cmp.Or(binder.CheckConsumer(spec), parking.CheckNames(binder, spec, parks)); err != nil {
			return err
		}
	}
	return nil
}

// CheckOutput is like [CheckInput].
func CheckOutput(binder *sdk.Spec, spec sdk.ProducerSpec) error {
	switch can := binder.Capabilities; {
	case spec.Partitioned && can.NoPartitions:
		return fmt.Errorf("the %s binder has no partitions; remove the output's partition key and producer.partition-count", binder.Name)
	case can.DropsUnroutable && !spec.AllowUnroutable && len(spec.RequiredGroups) == 0:
		return fmt.Errorf("the %s binder loses a message that no group can get; name the groups in producer.required-groups, "+
			"or accept that with producer.allow-unroutable", binder.Name)
	}
	return binder.CheckProducer(spec)
}
