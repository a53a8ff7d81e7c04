// Command streamhost-rabbit is the RabbitMQ binder's plugin program. A host starts it.
package main

import (
	"github.com/streamhost/streamhost/plugins/rabbit"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(rabbit.Plugin) }
