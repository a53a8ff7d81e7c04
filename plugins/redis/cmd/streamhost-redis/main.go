// Command streamhost-redis is the Redis binder's plugin program.
package main

import (
	"github.com/streamhost/streamhost/plugins/redis"
	"github.com/streamhost/streamhost/sdk"
)

func main() { sdk.Serve(redis.Plugin) }
