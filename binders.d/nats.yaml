types: [nats, jetstream]
command: streamhost-nats
lacks: [delay, expiry]
