spring.cloud.stream:
  default-binder: memory
  bindings:
    # A placed order books its own check, which the broker holds back.
    place-in-0:
      destination: orders.placed
      group: checkout
    place-out-0:
      destination: orders.due
      producer.required-groups: checkout
    pay-in-0:
      destination: payments
      group: checkout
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
