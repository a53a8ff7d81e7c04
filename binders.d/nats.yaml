types: [nats, jetstream]
command: streamhost-nats
