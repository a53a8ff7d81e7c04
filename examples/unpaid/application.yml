spring.cloud.stream:
  default-binder: memory
  bindings:
    # A placed order books its own check, which waits at the broker.
    place-in-0:
      destination: orders.placed
      group: checkout
    place-out-0:
      destination: orders.due
      producer.required-groups: checkout
      producer.max-delay: 7d
    pay-in-0:
      destination: payments
      group: checkout
      # A payment that overtakes its order waits, and holds up no other.
      consumer.retry-delays: 500ms,10s,1m
    expire-in-0:
      destination: orders.due
      group: checkout
    expire-out-0:
      destination: orders.cancelled
      producer.required-groups: warehouse

    # These stand for the shop, the payment service and the warehouse.
    shop:
      destination: orders.placed
    bank:
      destination: payments
    warehouse:
      destination: orders.cancelled
      group: warehouse

---
spring.config.activate.on-profile: rabbit
spring.cloud.stream.default-binder: rabbit
spring.rabbitmq.addresses: ${STREAMHOST_TEST_RABBIT:localhost}

---
spring.config.activate.on-profile: kafka
spring.cloud.stream.default-binder: kafka
spring.cloud.stream.kafka.binder.brokers: ${STREAMHOST_TEST_KAFKA:localhost}
