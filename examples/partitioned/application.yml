spring.cloud.function.definition: read;average
spring.cloud.stream:
  default-binder: memory
  # One instance takes all three partitions. To scale out on a real broker, run
  # three with --set spring.cloud.stream.instance-index-list=N instead.
  instance-count: 3
  instance-index-list: 0,1,2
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
        partitioned: true
        concurrency: 3
