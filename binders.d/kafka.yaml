types: [kafka]
command: streamhost-kafka
