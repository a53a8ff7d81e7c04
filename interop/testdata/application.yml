# The Java and the Go side both read this file. The environment gives the broker's ADDRESS, a RUN that
# makes names fresh, and the SIDE that is reading. Where SIDE is in the group, both get every message.
spring.cloud.stream:
  default.consumer.max-attempts: 1
  bindings:
    printPlain-in-0: {destination: "${RUN}-plain", group: "${RUN}-plain-${SIDE}"}
    printPlain-out-0: {destination: "${RUN}-plain"}
    printCompressed-in-0: {destination: "${RUN}-compressed", group: "${RUN}-compressed-${SIDE}"}
    printCompressed-out-0: {destination: "${RUN}-compressed", producer.required-groups: wire}
    person-in-0: {destination: "${RUN}-person", group: "${RUN}-person-${SIDE}"}
    person-out-0: {destination: "${RUN}-person"}

    personEvent-in-0: {destination: "${RUN}-events", group: "${RUN}-events-${SIDE}"}
    personEvent-out-0: {destination: "${RUN}-events"}
    renameEvent-in-0: {destination: "${RUN}-rename", group: "${RUN}-rename"}
    renameEvent-out-0: {destination: "${RUN}-renamed"}
    rename-out-0: {destination: "${RUN}-rename"}
    renamed-in-0: {destination: "${RUN}-renamed", group: "${RUN}-renamed"}

    keys-in-0: {destination: "${RUN}-keys", group: "${RUN}-keys"}
    keys-out-0:
      destination: ${RUN}-keys
      producer: {partition-key-expression: "headers['key']", partition-count: 7, partition-hash: murmur2}
    oldKeys-in-0: {destination: "${RUN}-old-keys", group: "${RUN}-old-keys"}
    oldKeys-out-0:
      destination: ${RUN}-old-keys
      producer: {partition-key-expression: "headers['key']", partition-count: 7, partition-hash: hash-code}

    printFailing-in-0:
      destination: ${RUN}-failing
      group: ${RUN}-failing
      consumer: {max-attempts: 2, back-off-initial-interval: 10}
    printFailing-out-0: {destination: "${RUN}-failing"}
    printFailingParked-in-0: {group: "${RUN}-parked", consumer.auto-startup: false}

    echo-in-0: {destination: "${RUN}-ask", group: "${RUN}-ask"}
    echo-out-0: {destination: "${RUN}-answer"}
    ask-out-0: {destination: "${RUN}-ask"}
    answer-in-0: {destination: "${RUN}-answer", group: "${RUN}-answer"}

    # Shared groups, in pairs that differ only in the side that starts first.
    printSharedGo-in-0: {destination: "${RUN}-SharedGo", group: "${RUN}-SharedGo"}
    printSharedGo-out-0: {destination: "${RUN}-SharedGo"}
    printSharedJava-in-0: {destination: "${RUN}-SharedJava", group: "${RUN}-SharedJava"}
    printSharedJava-out-0: {destination: "${RUN}-SharedJava"}
    printDlqGo-in-0: {destination: "${RUN}-DlqGo", group: "${RUN}-DlqGo"}
    printDlqGo-out-0: {destination: "${RUN}-DlqGo"}
    printDlqJava-in-0: {destination: "${RUN}-DlqJava", group: "${RUN}-DlqJava"}
    printDlqJava-out-0: {destination: "${RUN}-DlqJava"}
---
spring.config.activate.on-profile: go
streamhost.bindings.toJava: {destination: "${RUN}-to-java", content-type: text/plain}
streamhost.bindings.toGo:
  destination: ${RUN}-to-go
  group: ${RUN}-to-go
  content-type: text/plain
  consumer.reply-destinations: ${RUN}-java-replies
streamhost.bindings.structured-out-0: {destination: "${RUN}-events", producer.cloud-events: structured}
---
# Spring up to 5.0 hashed with hashCode. This makes a later one do the same.
spring.config.activate.on-profile: java
spring.cloud.stream.bindings.oldKeys-out-0.producer.partition-selector-expression: >-
  hashCode() == T(Integer).MIN_VALUE ? 0 : hashCode()
---
spring.config.activate.on-profile: rabbit
spring.rabbitmq.addresses: ${ADDRESS}
spring.cloud.stream:
  default-binder: rabbit
  bindings:
    printBatched-in-0: {destination: "${RUN}-batched", group: "${SIDE}"}
    printBatched-out-0: {destination: "${RUN}-batched", producer.required-groups: wire}
    printPacked-in-0: {destination: "${RUN}-packed", group: "${SIDE}"}
    printPacked-out-0: {destination: "${RUN}-packed", producer.required-groups: wire}
    keys-in-0.consumer: &all {partitioned: true, instance-count: 7, instance-index-list: "0,1,2,3,4,5,6"}
    oldKeys-in-0.consumer: *all
    printFailingParked-in-0.group: ${RUN}-failing.${RUN}-failing.dlq

    printQuorumGo-in-0: {destination: "${RUN}-QuorumGo", group: g}
    printQuorumGo-out-0: {destination: "${RUN}-QuorumGo"}
    printQuorumJava-in-0: {destination: "${RUN}-QuorumJava", group: g}
    printQuorumJava-out-0: {destination: "${RUN}-QuorumJava"}
    printPartitionedGo-in-0:
      destination: ${RUN}-PartitionedGo
      group: g
      consumer: &partitions {partitioned: true, instance-count: 2, instance-index-list: "0,1"}
    printPartitionedGo-out-0:
      destination: ${RUN}-PartitionedGo
      producer: &partitioned {partition-key-expression: payload, partition-count: 2, partition-hash: hash-code}
    printPartitionedJava-in-0: {destination: "${RUN}-PartitionedJava", group: g, consumer: *partitions}
    printPartitionedJava-out-0: {destination: "${RUN}-PartitionedJava", producer: *partitioned}
  rabbit.bindings:
    printCompressed-out-0.producer.compress: true
    printBatched-out-0.producer: {batching-enabled: true, batch-size: 10, batch-timeout: 500}
    printPacked-out-0.producer: {batching-enabled: true, batch-size: 10, batch-timeout: 500, compress: true}
    printFailing-in-0.consumer.auto-bind-dlq: true
    printFailingParked-in-0.consumer: {queue-name-group-only: true, bind-queue: false, declare-exchange: false}

    printDlqGo-in-0.consumer: &dlq
      auto-bind-dlq: true
      ttl: 600000
      expires: 900000
      max-length: 100000
      max-length-bytes: 100000000
      max-priority: 5
      overflow-behavior: reject-publish
      dlq-ttl: 5000
      dlq-dead-letter-exchange: ""
    printDlqJava-in-0.consumer: *dlq
    printQuorumGo-in-0.consumer: &quorum
      auto-bind-dlq: true
      quorum: {enabled: true, delivery-limit: 10, initial-group-size: 1}
      dlq-quorum.enabled: true
    printQuorumJava-in-0.consumer: *quorum
    printPartitionedGo-in-0.consumer: &prefixed {auto-bind-dlq: true, prefix: shop.}
    printPartitionedGo-out-0.producer.prefix: shop.
    printPartitionedJava-in-0.consumer: *prefixed
    printPartitionedJava-out-0.producer.prefix: shop.
---
spring.config.activate.on-profile: kafka
spring.kafka.bootstrap-servers: ${ADDRESS}
spring.cloud.stream:
  default-binder: kafka
  bindings:
    printEmbedded-in-0:
      destination: ${RUN}-embedded
      group: ${RUN}-embedded-${SIDE}
      consumer.header-mode: embeddedHeaders
    printEmbedded-out-0: {destination: "${RUN}-embedded", producer.header-mode: embeddedHeaders}
    textKeys-in-0: {destination: "${RUN}-text-keys", group: "${RUN}-text-keys"}
    textKeys-out-0: {destination: "${RUN}-text-keys"}
    longKeys-in-0: {destination: "${RUN}-long-keys", group: "${RUN}-long-keys"}
    longKeys-out-0: {destination: "${RUN}-long-keys"}
    printFailingParked-in-0.destination: error.${RUN}-failing.${RUN}-failing
    printFailingEmbedded-in-0:
      destination: ${RUN}-wrapped
      group: ${RUN}-wrapped
      consumer.header-mode: embeddedHeaders
    printFailingEmbedded-out-0: {destination: "${RUN}-wrapped", producer.header-mode: embeddedHeaders}
    printFailingEmbeddedParked-in-0:
      destination: ${RUN}-wrapped-failed
      group: ${RUN}-wrapped-parked
      consumer: {header-mode: embeddedHeaders, auto-startup: false}

    printCooperativeGo-in-0: {destination: "${RUN}-CooperativeGo", group: "${RUN}-CooperativeGo"}
    printCooperativeGo-out-0: {destination: "${RUN}-CooperativeGo"}
    printCooperativeJava-in-0: {destination: "${RUN}-CooperativeJava", group: "${RUN}-CooperativeJava"}
    printCooperativeJava-out-0: {destination: "${RUN}-CooperativeJava"}
  kafka:
    binder:
      enable-observation: true
      min-partition-count: 3
      auto-add-partitions: true
      headers: text,quoted,small,large,ratio,flag
      consumer-properties: {session.timeout.ms: 6000, heartbeat.interval.ms: 500}
    bindings:
      printCompressed-out-0.producer.compression-type: zstd
      textKeys-out-0.producer:
        message-key-expression: headers['key']
        configuration.key.serializer: org.apache.kafka.common.serialization.StringSerializer
      longKeys-out-0.producer:
        message-key-expression: headers['key']
        configuration.key.serializer: org.apache.kafka.common.serialization.LongSerializer
      printFailing-in-0.consumer.enable-dlq: true
      printFailingEmbedded-in-0.consumer: {enable-dlq: true, dlq-name: "${RUN}-wrapped-failed"}

      printDlqGo-in-0.consumer.enable-dlq: true
      printDlqJava-in-0.consumer.enable-dlq: true
      printCooperativeGo-in-0.consumer: &cooperative
        configuration.partition.assignment.strategy: org.apache.kafka.clients.consumer.CooperativeStickyAssignor
      printCooperativeJava-in-0.consumer: *cooperative
