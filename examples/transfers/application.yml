streamhost:
  default-binder: memory
  bindings:
    transfers:
      destination: transfers
    credit:
      destination: transfers
      group: ledger
    receipts:
      destination: receipts
    mail:
      destination: receipts
      group: mail

---
spring.config.activate.on-profile: rabbit
streamhost.default-binder: rabbit
spring.rabbitmq.addresses: ${STREAMHOST_TEST_RABBIT:localhost}
