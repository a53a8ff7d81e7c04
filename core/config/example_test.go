package config_test

import (
	"fmt"
	"log"

	"github.com/streamhost/streamhost/core/config"
)

func ExampleLoad() {
	cfg, err := config.Load(
		config.YAML(`
spring.application.name: billing
spring.cloud.stream.bindings.orders-in:
  destination: orders
  group: ${spring.application.name}
`),
		config.Environ([]string{"STREAMHOST_BINDINGS_ORDERS_IN_CONSUMER_CONCURRENCY=4"}),
	)
	if err != nil {
		log.Fatal(err)
	}
	in, err := cfg.Binding("orders-in")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(in.Destination, in.Group, in.Consumer.Concurrency)
	// Output: orders billing 4
}
