types: [memory]
command: streamhost-memory
delays: true
