# The Java and the Go side both read this file. They share the group that passes first on to second.
spring.kafka.bootstrap-servers: ${ADDRESS}
spring.cloud.stream:
  default-binder: kafka
  default.consumer: {max-attempts: 2, back-off-initial-interval: 10}
  bindings:
    feed-out-0: {destination: "${RUN}-first"}
    echo-in-0: {destination: "${RUN}-first", group: "${RUN}-shared"}
    echo-out-0: {destination: "${RUN}-second"}
    sift-in-0: {destination: "${RUN}-second", group: "${RUN}-sift"}
    sift-out-0: {destination: "${RUN}-third"}
    print-in-0: {destination: "${RUN}-third", group: "${RUN}-print"}
  kafka.binder:
    min-partition-count: 4
    required-acks: all
    consumer-properties: {isolation.level: read_committed, heartbeat.interval.ms: 500}
    transaction:
      transaction-id-prefix: ${RUN}-
      producer.configuration: {retries: 10, acks: all}
