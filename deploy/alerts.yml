# Prometheus alert rules for applications that serve streamhost's metrics.
groups:
  - name: streamhost
    rules:
      - alert: StreamhostBindingFailing
        expr: streamhost_binding_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.binding }} should work and does not. /actuator/health says why."
      - alert: StreamhostBindingStalled
        expr: streamhost_binding_stalled == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.binding }} has work that stands still. /actuator/health says why."
      - alert: StreamhostBacklogGrowing
        expr: streamhost_backlog_messages > 1000 and deriv(streamhost_backlog_messages[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.binding }} keeps falling behind. See streamhost lag."
      - alert: StreamhostMessagesParked
        expr: increase(streamhost_parked_messages_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.binding }} has parked messages. See streamhost dlq list."
      - alert: StreamhostMessagesDropped
        expr: increase(streamhost_dropped_messages_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.binding }} has dropped messages, as consumer.on-failure says. The log names them."
      - alert: StreamhostSendsFailing
        expr: rate(streamhost_failed_messages_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sends to {{ $labels.destination }} are refused or not confirmed."
      - alert: StreamhostPluginRestarting
        expr: increase(streamhost_plugin_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The plugin of {{ $labels.binder }} keeps ending. The log has its last words."
      - alert: StreamhostOutboxRowsSetAside
        expr: streamhost_outbox_set_aside_messages > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.outbox }} has rows that cannot be sent, which hold up their keys."
      - alert: StreamhostOutboxBehind
        expr: streamhost_outbox_oldest_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest row of {{ $labels.outbox }} has waited for over five minutes."
