# The official chart's values are accepted. The install notes name those that have no effect.

image:
  nebulaOperator:
    # No image is published: build and push one. Default: nebula-operator:<appVersion>.
    image: ""
    imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the chart's objects. The second wins. Default: nebula-operator.
nameOverride: ""
fullnameOverride: ""
# Who picks the user and group ids of the operator's pods and of new clusters' pods. `fixed` asks for
# the images' ids, and `platform` for none. `auto` is `platform` on OpenShift, and `fixed` elsewhere.
podUserIds: auto
# The DNS domain, which is part of each host's identity. Default: cluster.local.
kubernetesClusterDomain: ""
# The namespaces to act in, each with a Role of its own. Default: all, with a ClusterRole.
watchNamespaces: []
# Act only on the NebulaClusters that this label selector matches.
nebulaObjectSelector: ""
# Take over every cluster of the official operator, with no annotation needed.
adoptAll: false

crd:
  create: true
# With false, a CRD that exists is left as it is.
upgradeCRD: true
# Enforces the ha-mode and delete-protection annotations.
admissionPolicy:
  create: true
rbac:
  # With watchNamespaces, also grant reading nodes, PersistentVolumes and StorageClasses.
  clusterReads: false

leaderElection:
  enabled: true
  leaseName: nebula-controller-manager

controllerManager:
  create: true
  replicas: 2
  # From 4 up, every write is logged.
  verbosity: 0
  # text or json.
  logFormat: text
  extraArgs: []
  env: []
  # Enough for 200 clusters. The limit leaves room for large spaces; see docs/performance.md.
  resources:
    requests:
      cpu: 20m
      memory: 48Mi
    limits:
      memory: 256Mi
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  # Where podUserIds leaves the ids to the platform, 65532 is left out. Any other id is kept.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  extraInitContainers: []
  # Containers by name.
  sidecarContainers: {}
  extraVolumes: []
  extraVolumeMounts: []

nodeSelector: {}
tolerations: []
affinity: {}

metrics:
  serviceMonitor:
    # Needs the Prometheus operator.
    create: false
    labels: {}
    interval: 30s
