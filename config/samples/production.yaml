# Meets the checklist in docs/production.md, and survives the loss of a zone. Put in your own zones,
# sizes and bucket, and create the Secrets `app` and `s3-keys` first.
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata:
  name: nebula
  annotations:
    nebula-graph.io/ha-mode: "true"
    nebula-graph.io/delete-protection: "true"
spec:
  imagePullPolicy: IfNotPresent
  enableAutoFailover: true
  # root's password is generated into the Secret nebula-root.
  auth:
    users:
      - name: app
        passwordSecret: {name: app, key: password}
        roles: [{space: orders, role: DBA}]
  spaces:
    - {name: orders, partitions: 60, replicaFactor: 3, vidType: FIXED_STRING(32)}
  # Only graphd's query port stays open to other pods. metad's would hand out the password hashes.
  networkPolicy: {}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
  graphd:
    image: vesoft/nebula-graphd
    version: v3.8.0
    replicas: 3
    resources:
      requests: {cpu: 2, memory: 4Gi}
      limits: {memory: 4Gi}
  metad:
    image: vesoft/nebula-metad
    version: v3.8.0
    replicas: 3
    config:
      # Values of the nodes' topology.kubernetes.io/zone label.
      zone_list: zone-a,zone-b,zone-c
    topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
    resources:
      requests: {cpu: 500m, memory: 2Gi}
      limits: {memory: 2Gi}
    dataVolumeClaim:
      resources:
        requests:
          storage: 10Gi
  storaged:
    image: vesoft/nebula-storaged
    version: v3.8.0
    replicas: 6
    enableAutoBalance: true
    resources:
      requests: {cpu: 2, memory: 8Gi}
      limits: {memory: 8Gi}
    dataVolumeClaims:
      - resources:
          requests:
            storage: 100Gi
---
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCronBackup
metadata:
  name: nightly
spec:
  schedule: "0 3 * * *"
  # Two weeks.
  maxReservedTime: 336h
  backupTemplate:
    cleanBackupData: true
    config:
      clusterName: nebula
      s3: {bucket: my-backups/graph, region: eu-west-1, secretName: s3-keys}
