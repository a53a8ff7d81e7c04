// Command streamhost-memory is the memory binder's plugin program.
package main

import (
	"github.com/streamhost/streamhost/plugins/memory"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(memory.Plugin) }
