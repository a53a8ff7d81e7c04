spring.cloud.stream:
  default-binder: memory
  bindings:
    orders-out:
      destination: orders
      producer:
        partition-key-expression: payload.customer
        partition-hash: hash-code
        partition-count: 2

    # Two groups each get every order. This one instance takes both partitions.
    bill-in-0:
      destination: orders
      group: billing
      consumer:
        partitioned: true
        instance-count: 2
        instance-index-list: 0,1
        back-off-initial-interval: 200ms
    audit-in-0:
      destination: orders
      group: audit

    bill-out-0:
      destination: invoices
    mail-in-0:
      destination: invoices
      group: mail

---
spring.config.activate.on-profile: rabbit
spring.cloud.stream.default-binder: rabbit
spring.rabbitmq.addresses: ${STREAMHOST_TEST_RABBIT:localhost}

---
spring.config.activate.on-profile: kafka
spring.cloud.stream.default-binder: kafka
spring.cloud.stream.kafka.binder.brokers: ${STREAMHOST_TEST_KAFKA:localhost}
