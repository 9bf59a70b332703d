# The official chart's values are accepted. The install notes name those that have no effect.

image:
  nebulaOperator:
    # No image is published: build and push one. Default: nebula-operator:<appVersion>.
    image: ""
    imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the chart's objects. Default: nebula-operator.
nameOverride: ""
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
  # On OpenShift, set runAsUser and runAsGroup to null.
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
