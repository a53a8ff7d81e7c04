// Command streamhost-kafka is the Kafka binder as a plugin program.
package main

import (
	"github.com/streamhost/streamhost/plugins/kafka"
	_ "github.com/streamhost/streamhost/plugins/kafka/mskiam"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(kafka.Plugin) }
