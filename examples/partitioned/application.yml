spring.cloud.function.definition: read;average
spring.cloud.stream:
  default-binder: memory
  bindings:
    read-out-0:
      destination: readings
      producer:
        partition-key-expression: payload.sensor
        partition-hash: hash-code
        partition-count: 3
        required-groups: averages
        poller.fixed-delay: 100ms
    average-in-0:
      destination: readings
      group: averages
      consumer:
        # One instance takes all three partitions. On a real broker, more instances share them.
        partitioned: true
        partition-count: 3
        concurrency: 3
