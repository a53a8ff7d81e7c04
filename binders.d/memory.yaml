types: [memory]
command: streamhost-memory
