# The official chart's values are accepted, and mean the same.

# The NebulaCluster's name. Default: nebula-cluster, whatever the release is called.
nameOverride: ""
labels: {}
annotations: {}
imagePullSecrets: []

# Where the two charts' defaults differ, take the official one's, so that a running cluster stays
# as it is. Unset, it is true for a cluster that exists and was not made by this chart. Argo CD and
# `helm template` cannot see the cluster: set it there.
officialDefaults: null
# Values that had no effect under the official chart, such as sslCerts without alpineImage, have none
# after the upgrade either, until they change. The release notes name them. This applies them all.
applyIgnoredValues: false

nebula:
  # Default: the chart's appVersion (official: v3.6.0). Set it, or a new chart may upgrade the data.
  version: ""
  imagePullPolicy: Always
  # The class of every claim. Default: the cluster's default class.
  storageClassName: ""
  enablePVReclaim: false
  enableBR: false
  enableForceUpdate: false
  schedulerName: default-scheduler
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
  # `enabled: true` has new pods prefer idle nodes. It needs metrics-server.
  loadAwarePlacement: {}
  reference:
    name: statefulsets.apps
    version: v1
  logRotate: {}
  alpineImage: ""
  sslCerts: {}
  coredumpPreservation:
    # It needs a privileged container. Default: false (official: true, from its 1.8.2).
    enable: null
    maxTimeKept: 72h
    volumeSize: 5Gi

  # graphd, metad, storaged and exporter also take env, podLabels, podAnnotations, nodeSelector,
  # tolerations, affinity, securityContext, podSecurityContext, priorityClassName,
  # serviceAccountName, terminationGracePeriodSeconds, readinessProbe, livenessProbe,
  # initContainers, sidecarContainers, volumes and volumeMounts. The first three also take
  # startupProbe and lifecycle.
  graphd:
    image: vesoft/nebula-graphd
    replicas: 2
    # Default: ClusterIP (official: NodePort).
    serviceType: ""
    # A NebulaAutoscaler, for which `replicas` is only the first count. The other keys are those of
    # its graphdPolicy: also metrics and behavior. Argo CD needs a setting too: see docs/load.md.
    autoscaler:
      enable: false
      minReplicas: 2
      maxReplicas: 5
    config: {}
    resources:
      requests: {cpu: 500m, memory: 500Mi}
      limits: {cpu: "1", memory: 500Mi}
    logVolume:
      enable: true
      storage: 500Mi

  metad:
    image: vesoft/nebula-metad
    replicas: 3
    config: {}
    resources:
      requests: {cpu: 500m, memory: 500Mi}
      limits: {cpu: "1", memory: 1Gi}
    logVolume:
      enable: true
      storage: 500Mi
    dataVolume:
      storage: 2Gi
    license: {}
    licenseManagerURL: ""

  storaged:
    image: vesoft/nebula-storaged
    replicas: 3
    config: {}
    resources:
      requests: {cpu: 500m, memory: 500Mi}
      limits: {cpu: "1", memory: 1Gi}
    logVolume:
      enable: true
      storage: 500Mi
    dataVolumes:
      - storage: 10Gi
    enableAutoBalance: false

  exporter:
    enable: true
    image: vesoft/nebula-stats-exporter
    version: v3.3.0
    replicas: 1
    maxRequests: 20
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {cpu: 200m, memory: 256Mi}

  # It runs only with enableBR.
  agent:
    image: vesoft/nebula-agent
    version: latest
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {cpu: 200m, memory: 256Mi}

  # There is a console if any of these is set (official: always): enable, username, password,
  # passwordSecretRef, image, version, nodeSelector.
  console: {}

# Merged over the spec, for the fields that have no value above.
extraSpec: {}

# The operator keeps a budget for each component, and withdraws its own where one of these is on,
# since a pod under two budgets cannot be evicted. A minAvailable above 0 wins over maxUnavailable.
pdb:
  graphd: {enable: false, minAvailable: 2, maxUnavailable: 1}
  metad: {enable: false, minAvailable: 3, maxUnavailable: 1}
  storaged: {enable: false, minAvailable: 3, maxUnavailable: 1}
