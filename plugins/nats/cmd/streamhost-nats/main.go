// Command streamhost-nats is the NATS binder's plugin program.
package main

import (
	"github.com/streamhost/streamhost/plugins/nats"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(nats.Plugin) }
