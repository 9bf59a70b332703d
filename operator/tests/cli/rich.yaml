# A manifest that exercises the restart and placement hashes. See hashes.rs.
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata:
  name: rich
spec:
  schedulerName: packer
  imagePullPolicy: IfNotPresent
  imagePullSecrets: [{name: registry}]
  nodeSelector: {pool: graphs}
  tolerations: [{key: graphs, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]
  topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: disk, operator: In, values: [ssd]}]
  enableBR: true
  agent:
    image: example.com/agent
    version: v3.7.1
    rateLimit: 100
    heartbeatInterval: 30
    resources: {limits: {memory: 256Mi}}
    env: [{name: TZ, value: UTC}]
    volumeMounts: [{name: scratch, mountPath: /scratch}]
  alpineImage: example.com/tools:1
  logRotate: {rotate: 3, size: 100M}
  coredumpPreservation:
    maxTimeKept: 24h
    volumeSpecs: {resources: {requests: {storage: 5Gi}}}
  sslCerts:
    serverSecret: server
    serverCert: server.crt
    serverKey: server.key
    clientSecret: client
    clientCert: client.crt
    clientKey: client.key
    caSecret: ca
    caCert: root.crt
    clientCASecret: client-ca
    clientCACert: clients.crt
    serverName: nebula.example.com
    insecureSkipVerify: false
    autoMountServerCerts: true
  metad:
    image: vesoft/nebula-metad
    version: v3.8.0
    replicas: 3
    config: {enable_ssl: true, zone_list: "a,b,c", v: 1, default_parts_num: 30}
    license: {secretName: licence, licenseKey: nebula.license}
    licenseManagerURL: licences:9119
    dataVolumeClaim: {resources: {requests: {storage: 2Gi}}}
  graphd:
    image: vesoft/nebula-graphd
    config: {enable_ssl: "true", port: 3669, system_memory_high_watermark_ratio: 0.9}
    nodeSelector: {pool: queries}
    tolerations: [{operator: Exists}]
    topologySpreadConstraints: [{topologyKey: rack, whenUnsatisfiable: DoNotSchedule}]
  storaged:
    image: vesoft/nebula-storaged
    version: v3.8.0
    replicas: 6
    config: {enable_ssl: true, wal_ttl: 3600, rocksdb_db_options: '{"max_background_jobs":"4"}'}
    resources:
      requests: {cpu: 0.5, memory: 1Gi}
      limits: {cpu: 2, memory: 2Gi}
      claims: [{name: disk}]
    env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    labels: {team: graphs}
    annotations: {example.com/owner: graphs}
    securityContext: {readOnlyRootFilesystem: true}
    podSecurityContext: {runAsUser: 1000, fsGroup: 1000}
    priorityClassName: databases
    serviceAccountName: storaged
    terminationGracePeriodSeconds: 120
    initContainers: [{name: prepare, image: busybox, command: ["true"]}]
    sidecarContainers: [{name: logs, image: busybox, resources: {limits: {cpu: 1}}}]
    volumes: [{name: scratch, emptyDir: {}}]
    volumeMounts: [{name: scratch, mountPath: /scratch}]
    readinessProbe: {httpGet: {path: /status, port: 19779}, periodSeconds: 5}
    livenessProbe: {tcpSocket: {port: thrift}, initialDelaySeconds: 600}
    dnsPolicy: ClusterFirst
    dnsConfig: {options: [{name: ndots, value: "2"}]}
    logVolumeClaim: {resources: {requests: {storage: 1Gi}}}
    dataVolumeClaims:
      - {storageClassName: fast, resources: {requests: {storage: 10Gi}}}
      - {storageClassName: fast, resources: {requests: {storage: 10Gi}}}
