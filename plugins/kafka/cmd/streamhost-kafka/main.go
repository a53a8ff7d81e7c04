// Command streamhost-kafka is the Kafka binder as a plugin program.
package main

import (
	"github.com/streamhost/streamhost/plugins/kafka"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(kafka.Plugin) }
