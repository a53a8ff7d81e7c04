# streamhost and Spring both run from this file. The harness adds the binder, its address, the
# destinations and group, and what a row names. Everything here is streamhost's default or has no effect on
# it: it is what gives Spring the same guarantees, and its best speed.
spring:
  rabbitmq:
    publisher-confirm-type: correlated
    publisher-returns: true
    cache.channel.size: 512
  cloud.stream:
    default.producer.partition-hash: hash-code
    rabbit.default:
      producer.use-confirm-header: true
      consumer:
        prefetch: 256
        batch-size: 64
        receive-timeout: 50
    kafka.binder:
      required-acks: all
      producer-properties:
        batch.size: 262144
        linger.ms: 0
      consumer-properties:
        max.poll.records: 4096
