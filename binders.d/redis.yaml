types: [redis, valkey]
command: streamhost-redis
lacks: [delay, expiry]
