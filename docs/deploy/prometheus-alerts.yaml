# Prometheus alert rules for Troupe. docs/metrics.md says how to load them.
# They work under any job's name, and take each job for one cluster.
groups:
  - name: troupe-availability
    rules:
      - alert: TroupeNodeDown
        # A target is Troupe's if its job is named so, or if it has shown Troupe's metrics in the last day.
        expr: up{job="troupe"} == 0 or (up == 0 and on (job, instance) last_over_time(troupe_scrape_failures[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          description: Start the node, or read its log. Its figures are unknown meanwhile.
      - alert: TroupeNodeNotAnswering
        expr: troupe_scrape_failures > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The actors of {{ $labels.instance }} leave some figures unanswered"
          description: Alerts on those figures cannot fire. See whose mailbox is deep with `troupe actors`.
      - alert: TroupeNoMaster
        expr: max by (job, broker) (troupe_route_has_master) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} has no master, so it takes no messages"
          description: Start its master or most of its voting group, or see `troupe cluster promote --help`.
      - alert: TroupeBrokerAbsent
        expr: max by (job, broker) (troupe_route_absent_brokers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.broker }} has left the routes"
          description: "`troupe cluster status` names it. Start it, or remove it if it is gone for good."
      - alert: TroupeReplicaBehind
        expr: troupe_replica_in_touch == 0 or troupe_replica_lag_bytes > 64 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} of {{ $labels.instance }} is out of touch or far behind"
          description: Fewer machines have each message. Start it, or check its disk and its replication port.
      - alert: TroupeTooFewSlaves
        expr: troupe_sync_slaves_in_step - troupe_sync_slaves_needed < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The SYNC_MASTER {{ $labels.instance }} has too few slaves to confirm its sends"
          description: Start its slaves.

  - name: troupe-storage
    rules:
      - alert: TroupeRefusesMessages
        expr: troupe_read_only == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses messages, for a full or failing disk"
          description: "`troupe doctor` gives the reason. The broker resumes by itself."
      - alert: TroupeLogDamaged
        expr: troupe_log_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: "Part of the commit log of {{ $labels.instance }} is lost"
          description: Check the disk. On the stopped broker, `troupe store verify` names the topics and offsets.
      - alert: TroupeDiskFilling
        expr: troupe_disk_free_bytes / troupe_disk_bytes < 0.2 and troupe_disk_free_bytes < 100 * 1024 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Free some space, enlarge the disk, or lower fileReservedTime.
      - alert: TroupeSlowSends
        expr: histogram_quantile(0.99, rate(troupe_send_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One send in a hundred takes {{ $labels.instance }} over {{ $value | humanizeDuration }}"
          description: Compare troupe_fsync_seconds and troupe_replication_seconds, to tell its disk from its replicas.

  - name: troupe-delivery
    rules:
      - alert: TroupeGroupBehind
        expr: max by (job, group) (troupe_group_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is up to {{ $value | humanizeDuration }} behind"
          description: "See its members and queues with `troupe group show {{ $labels.group }}`."
      - alert: TroupeGroupBacklog
        expr: sum by (job, group) (troupe_group_lag_messages) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has a lag of up to {{ $value | humanize }} messages"
          description: "See its members and queues with `troupe group show {{ $labels.group }}`."
      - alert: TroupeGroupAtInFlightLimit
        expr: max by (job, group) (troupe_group_at_in_flight_limit) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has too many unacknowledged messages to get new ones"
          description: Check that its consumers acknowledge. In a FIFO group, look for a message that keeps failing.
      - alert: TroupeDeadLetters
        expr: sum by (job, group) (troupe_group_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has dead letters: {{ $value | humanize }}"
          description: "See why with `troupe dlq list {{ $labels.group }}`, mend the consumer, and run `troupe dlq redrive {{ $labels.group }}`."
      - alert: TroupeTimersLate
        expr: troupe_timers_overdue_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Delayed messages on {{ $labels.instance }} are {{ $value | humanizeDuration }} late"
          description: Run `troupe doctor`, and see `troupe timer list`.
      - alert: TroupeTransactionsAbandoned
        expr: troupe_transactions_abandoned > 0
        labels: {severity: warning}
        annotations:
          summary: "Transactions on {{ $labels.instance }} have had no decision from any producer"
          description: List them with `troupe tx list --abandoned`, and decide each.
      - alert: TroupeTransactionContradicted
        expr: increase(troupe_transactions_contradicted_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.decision }} has come to {{ $labels.instance }} after the opposite decision"
          description: The producer and its consumers now disagree. `troupe doctor` and the broker's log name the messages.

  - name: troupe-resources
    rules:
      - alert: TroupeMemoryFull
        expr: increase(troupe_memory_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The memory of {{ $labels.instance }} for {{ $labels.share }} keeps filling"
          description: Clients are refused or have to wait. Give the node more memory, or lessen that load.
      - alert: TroupeRefusesConnections
        expr: increase(troupe_connection_refusals_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections at its limit ({{ $labels.limit }})"
          description: Look for a client that leaks connections, or raise the limit on open files.
      - alert: TroupeActorRestarting
        expr: increase(troupe_actor_restarts_total[10m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "An actor of the kind {{ $labels.kind }} keeps restarting on {{ $labels.instance }}"
          description: Read the node's log. Mend the disk, or report the panic.
