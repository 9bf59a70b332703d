# Series are aggregated, so that a change of the operator's leader starts no alert anew.
groups:
  - name: nebula-operator
    rules:
      - alert: NebulaOperatorDown
        expr: absent(nebula_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of the operator leads, or none is scraped."
          runbook_url: "docs/runbook.md#operatordown"

      - alert: NebulaOperatorPassesFail
        expr: |
          sum(rate(nebula_operator_reconcile_errors_total[5m]))
            > sum(rate(nebula_operator_reconciles_total[5m])) / 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most of the operator's passes fail. Its log says why."
          runbook_url: "docs/runbook.md#operatordown"

      - alert: NebulaClusterUnavailable
        expr: |
          max by (namespace, nebula_cluster) (nebula_cluster_condition{type="Available"}) == 0
            unless on (namespace, nebula_cluster) nebula_cluster_finding{reason="Suspended"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.nebula_cluster }} cannot serve all queries."
          runbook_url: "docs/runbook.md#nomajority"

      - alert: NebulaClusterDegraded
        expr: max by (namespace, nebula_cluster, reason) (nebula_cluster_finding{severity="Degraded"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.nebula_cluster }} needs a person: {{ $labels.reason }}."
          runbook_url: "docs/runbook.md#{{ $labels.reason | toLower }}"

      - alert: NebulaPodsStuck
        expr: max by (namespace, nebula_cluster, component) (nebula_cluster_pods{state="pending"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.component }} pods of {{ $labels.namespace }}/{{ $labels.nebula_cluster }} have not started."
          runbook_url: "docs/runbook.md#noroom"

      - alert: NebulaPartitionsShortOfReplicas
        expr: max by (namespace, nebula_cluster) (nebula_cluster_partitions_short_of_replicas) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.namespace }}/{{ $labels.nebula_cluster }} lack a copy."
          runbook_url: "docs/runbook.md#hostsoffline"

      - alert: NebulaDataMoveStalled
        expr: |
          max by (namespace, nebula_cluster) (
            nebula_cluster_partitions_to_move > 0 and changes(nebula_cluster_partitions_to_move[30m]) == 0
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.nebula_cluster }} has {{ $value }} partition copies to move, and none has moved for long."
          runbook_url: "docs/runbook.md#draining"

      - alert: NebulaJobsFailing
        expr: max by (namespace, nebula_cluster) (nebula_cluster_failed_jobs) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Data jobs keep failing in {{ $labels.namespace }}/{{ $labels.nebula_cluster }}."
          runbook_url: "docs/runbook.md#jobfailing"

      - alert: NebulaLeadersSkewed
        expr: max by (namespace, nebula_cluster) (nebula_cluster_leader_skew) > 10
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A host of {{ $labels.namespace }}/{{ $labels.nebula_cluster }} leads over ten partitions more than its share."
          runbook_url: "docs/runbook.md#balancingleaders"

      - alert: NebulaBackupFailed
        expr: max by (namespace, nebula_cluster, schedule) (nebula_backup_last_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest backup of {{ $labels.namespace }}/{{ $labels.nebula_cluster }} has failed."
          runbook_url: "docs/runbook.md#backupfailed"

      # For clusters with a schedule of at least one backup a day. A backup by hand counts too.
      - alert: NebulaBackupTooOld
        expr: |
          time() - max by (namespace, nebula_cluster) (nebula_backup_last_success_timestamp_seconds) > 24 * 3600
          and on (namespace, nebula_cluster) nebula_backup_last_success_timestamp_seconds{schedule!=""}
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.nebula_cluster }} has no good backup from the last day."
          runbook_url: "docs/runbook.md#backuptooold"
