# What a cluster needs beside its manifest, then a manifest with every field that shapes an object.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: databases}
value: 1000
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: graph, namespace: default}
---
apiVersion: v1
kind: Secret
metadata: {name: private, namespace: default}
stringData: {licence: terms, password: word}
---
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata: {name: nebula, namespace: default}
spec:
  reference: {name: statefulsets.apps, version: v1}
  schedulerName: default-scheduler
  imagePullPolicy: IfNotPresent
  imagePullSecrets: [{name: registry}]
  nodeSelector: {pool: graph}
  tolerations: [{key: shared, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
  topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}]
  enablePVReclaim: true
  enableAutoFailover: true
  failoverPeriod: 10m
  alpineImage: example/helper:1
  logRotate: {rotate: 3, size: 50M}
  coredumpPreservation:
    maxTimeKept: 2h
    volumeSpecs: {resources: {requests: {storage: 3Gi}}}
  enableBR: true
  agent:
    image: example/agent
    version: v3.7.1
    rateLimit: 100
    heartbeatInterval: 20
    env: [{name: REGION, value: north}]
    resources: {limits: {memory: 64Mi}}
    volumeMounts: [{name: pids, mountPath: /pids}]
  networkPolicy:
    clients: [{podSelector: {matchLabels: {role: application}}}]
    trusted: [{podSelector: {matchLabels: {role: loader}}}]
  exporter:
    image: example/exporter
    version: v3.3.0
    replicas: 2
    httpPort: 9200
    maxRequests: 20
    collectRegex: ^num_
    ignoreRegex: latency
    labels: {scraped: "yes"}
    annotations: {note: exporter}
    env: [{name: REGION, value: north}]
  console:
    image: example/console
    version: v3.8.0
    username: reader
    passwordSecretRef: {name: private, key: password}
    nodeSelector: {disk: fast}
  metad:
    image: vesoft/nebula-metad
    version: v3.8.0
    config: {heartbeat_interval_secs: "1", port: "4559", ws_http_port: "14559"}
    dataVolumeClaim: {resources: {requests: {storage: 2Gi}}}
    license: {secretName: private, licenseKey: licence}
    licenseManagerURL: licences.example:9119
    service: {annotations: {note: metad}}
  storaged:
    image: vesoft/nebula-storaged
    version: v3.8.0
    config: {heartbeat_interval_secs: "1", port: "4779", ws_http_port: "14779", num_io_threads: "3"}
    dataVolumeClaims:
      - {resources: {requests: {storage: 10Gi}}}
      - {resources: {requests: {storage: 20Gi}}, storageClassName: roomy}
    logVolumeClaim: {resources: {requests: {storage: 1Gi}}}
    enableAutoBalance: true
    enableForceUpdate: true
    concurrentTransfer: true
    initContainers: [{name: tune, image: example/tune, securityContext: {privileged: true}}]
  graphd:
    image: vesoft/nebula-graphd
    version: v3.8.0
    replicas: 2
    config: {heartbeat_interval_secs: "1", port: "4669", ws_http_port: "14669"}
    resources: {requests: {cpu: 100m, storage: 1Gi}, limits: {memory: 1Gi}}
    env: [{name: TZ, value: UTC}]
    labels: {team: graph}
    annotations: {note: graphd}
    nodeSelector: {disk: fast}
    tolerations: [{key: own, operator: Exists}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
    topologySpreadConstraints: [{topologyKey: disk, whenUnsatisfiable: DoNotSchedule}]
    securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
    podSecurityContext: {fsGroup: 2000}
    priorityClassName: databases
    serviceAccountName: graph
    terminationGracePeriodSeconds: 7
    initContainers: [{name: prepare, image: example/prepare}]
    sidecarContainers:
      - {name: shipper, image: example/shipper, args: [--quick]}
      - {name: coredump-management, image: example/sweeper}
    volumes: [{name: scratch, emptyDir: {medium: Memory}}]
    volumeMounts: [{name: scratch, mountPath: /scratch}]
    readinessProbe: {httpGet: {path: /status, port: http}, periodSeconds: 3, timeoutSeconds: 5}
    livenessProbe: {tcpSocket: {port: thrift}, initialDelaySeconds: 40}
    dnsPolicy: Default
    dnsConfig: {options: [{name: ndots, value: "2"}]}
    service:
      type: LoadBalancer
      loadBalancerIP: 192.0.2.7
      externalTrafficPolicy: Local
      publishNotReadyAddresses: true
      selector: {team: graph}
      annotations: {note: graphd}
