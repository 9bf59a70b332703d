# promtool test rules config/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a standby alone is not enough
    interval: 1m
    input_series:
      - series: 'nebula_operator_leader{instance="a"}'
        values: 1x9 stale
      - series: 'nebula_operator_leader{instance="b"}'
        values: 0x19 1x9
    alert_rule_test:
      - {alertname: NebulaOperatorDown, eval_time: 12m}
      - alertname: NebulaOperatorDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of the operator leads, or none is scraped."
              runbook_url: docs/runbook.md#operatordown
      - {alertname: NebulaOperatorDown, eval_time: 21m}

  - name: passes that fail for long
    interval: 1m
    input_series:
      - series: 'nebula_operator_reconciles_total'
        values: 0+6x40
      - series: 'nebula_operator_reconcile_errors_total'
        values: 0+6x25 150x14
    alert_rule_test:
      - {alertname: NebulaOperatorPassesFail, eval_time: 10m}
      - alertname: NebulaOperatorPassesFail
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Most of the operator's passes fail. Its log says why."
              runbook_url: docs/runbook.md#operatordown
      - {alertname: NebulaOperatorPassesFail, eval_time: 35m}

  - name: an outage, but not a suspended cluster
    interval: 1m
    input_series:
      - series: 'nebula_cluster_condition{namespace="db", nebula_cluster="graph", type="Available"}'
        values: 0x9 1x9
      - series: 'nebula_cluster_condition{namespace="db", nebula_cluster="asleep", type="Available"}'
        values: 0x19
      - series: 'nebula_cluster_finding{namespace="db", nebula_cluster="asleep", reason="Suspended", severity="Notice"}'
        values: 1x19
    alert_rule_test:
      - {alertname: NebulaClusterUnavailable, eval_time: 3m}
      - alertname: NebulaClusterUnavailable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "db/graph cannot serve all queries."
              runbook_url: docs/runbook.md#nomajority
      - {alertname: NebulaClusterUnavailable, eval_time: 11m}

  - name: a refusal links to its own entry, and progress is no alert
    interval: 1m
    input_series:
      - series: 'nebula_cluster_finding{namespace="db", nebula_cluster="graph", reason="TooFewHosts", severity="Degraded"}'
        values: 1x9 stale
      - series: 'nebula_cluster_finding{namespace="db", nebula_cluster="graph", reason="Draining", severity="Progressing"}'
        values: 1x19
    alert_rule_test:
      - {alertname: NebulaClusterDegraded, eval_time: 3m}
      - alertname: NebulaClusterDegraded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph, reason: TooFewHosts}
            exp_annotations:
              summary: "db/graph needs a person: TooFewHosts."
              runbook_url: docs/runbook.md#toofewhosts
      - {alertname: NebulaClusterDegraded, eval_time: 11m}

  - name: pods stay pending across a change of leader
    interval: 1m
    input_series:
      - series: 'nebula_cluster_pods{namespace="db", nebula_cluster="graph", component="storaged", state="pending", instance="a"}'
        values: 4x5 stale
      - series: 'nebula_cluster_pods{namespace="db", nebula_cluster="graph", component="storaged", state="pending", instance="b"}'
        values: _x6 4x8 0x5
    alert_rule_test:
      - {alertname: NebulaPodsStuck, eval_time: 8m}
      - alertname: NebulaPodsStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph, component: storaged}
            exp_annotations:
              summary: "4 storaged pods of db/graph have not started."
              runbook_url: docs/runbook.md#noroom
      - {alertname: NebulaPodsStuck, eval_time: 16m}

  - name: a host stays away
    interval: 1m
    input_series:
      - series: 'nebula_cluster_partitions_short_of_replicas{namespace="db", nebula_cluster="graph"}'
        values: 12x14 0x5
    alert_rule_test:
      - {alertname: NebulaPartitionsShortOfReplicas, eval_time: 8m}
      - alertname: NebulaPartitionsShortOfReplicas
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "12 partitions of db/graph lack a copy."
              runbook_url: docs/runbook.md#hostsoffline
      - {alertname: NebulaPartitionsShortOfReplicas, eval_time: 16m}

  - name: a slow move is no alert, and one that stands still is
    interval: 1m
    input_series:
      - series: 'nebula_cluster_partitions_to_move{namespace="db", nebula_cluster="graph"}'
        values: 100-1x60 40x69 39x5
    alert_rule_test:
      - {alertname: NebulaDataMoveStalled, eval_time: 70m}
      - alertname: NebulaDataMoveStalled
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "db/graph has 40 partition copies to move, and none has moved for long."
              runbook_url: docs/runbook.md#draining
      - {alertname: NebulaDataMoveStalled, eval_time: 133m}

  - name: jobs fail for long
    interval: 1m
    input_series:
      - series: 'nebula_cluster_failed_jobs{namespace="db", nebula_cluster="graph"}'
        values: 1x19 0x5
    alert_rule_test:
      - {alertname: NebulaJobsFailing, eval_time: 10m}
      - alertname: NebulaJobsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "Data jobs keep failing in db/graph."
              runbook_url: docs/runbook.md#jobfailing
      - {alertname: NebulaJobsFailing, eval_time: 21m}

  - name: leaders stay uneven
    interval: 1m
    input_series:
      - series: 'nebula_cluster_leader_skew{namespace="db", nebula_cluster="graph"}'
        values: 25x69 2x5
    alert_rule_test:
      - {alertname: NebulaLeadersSkewed, eval_time: 50m}
      - alertname: NebulaLeadersSkewed
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "A host of db/graph leads over ten partitions more than its share."
              runbook_url: docs/runbook.md#balancingleaders
      - {alertname: NebulaLeadersSkewed, eval_time: 71m}

  - name: a backup fails, and the next one works
    interval: 1m
    input_series:
      - series: 'nebula_backup_last_failed{namespace="db", nebula_cluster="graph", schedule="nightly"}'
        values: 0x4 1x10 0x5
    alert_rule_test:
      - {alertname: NebulaBackupFailed, eval_time: 4m}
      - alertname: NebulaBackupFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph, schedule: nightly}
            exp_annotations:
              summary: "The newest backup of db/graph has failed."
              runbook_url: docs/runbook.md#backupfailed
      - {alertname: NebulaBackupFailed, eval_time: 18m}

  - name: a schedule misses a day, and a cluster with no schedule is left alone
    interval: 5m
    input_series:
      - series: 'nebula_backup_last_success_timestamp_seconds{namespace="db", nebula_cluster="graph", schedule="nightly"}'
        values: 60x400 120000x20
      - series: 'nebula_backup_last_success_timestamp_seconds{namespace="db", nebula_cluster="scratch", schedule=""}'
        values: 60x420
    alert_rule_test:
      - {alertname: NebulaBackupTooOld, eval_time: 29h}
      - alertname: NebulaBackupTooOld
        eval_time: 31h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: db, nebula_cluster: graph}
            exp_annotations:
              summary: "db/graph has no good backup from the last day."
              runbook_url: docs/runbook.md#backuptooold
      - {alertname: NebulaBackupTooOld, eval_time: 34h}
