spring.cloud.stream:
  default-binder: memory
  bindings:
    greetings-out:
      destination: greetings
    greetings-in:
      destination: greetings
      group: greeter
