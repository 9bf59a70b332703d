{{- include "operator.completeValues" . }}
{{- $manager := .Values.controllerManager }}
{{- $election := .Values.leaderElection }}
{{- $security := include "operator.security" . | fromJson }}
{{- $several := gt (int $manager.replicas) 1 }}
{{- if $manager.create }}
{{- if and $several (not $election.enabled) }}
{{- fail "several operators would act on one cluster; set leaderElection.enabled to true, or controllerManager.replicas to 1" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $manager.replicas }}
  {{- if not $election.enabled }}
  # A rolling update would run two at once.
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "operator.labels" . | fromYaml) ($manager.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $manager.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "operator.name" . | quote }}
      {{- range $field, $value := dict
        "affinity" .Values.affinity
        "imagePullSecrets" .Values.imagePullSecrets
        "initContainers" $manager.extraInitContainers
        "nodeSelector" .Values.nodeSelector
        "priorityClassName" $manager.priorityClassName
        "securityContext" $security.pod
        "tolerations" .Values.tolerations
        "volumes" $manager.extraVolumes }}
      {{- with $value }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "operator.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.nebulaOperator.imagePullPolicy }}
          args:
            - --leader-elect={{ $election.enabled }}
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-name={{ $election.leaseName }}
            - --log-format={{ $manager.logFormat }}
            - --v={{ int $manager.verbosity }}
            {{- with include "operator.namespaces" . }}
            - --watch-namespaces={{ . }}
            {{- end }}
            {{- with .Values.nebulaObjectSelector }}
            - {{ print "--nebula-object-selector=" . | quote }}
            {{- end }}
            {{- if .Values.adoptAll }}
            - --adopt-all
            {{- end }}
            {{- if ne (.Values.podUserIds | default "auto") "auto" }}
            - --pod-user-ids={{ .Values.podUserIds }}
            {{- end }}
            {{- range $manager.extraArgs }}
            {{- if regexMatch "^--leader-elect(=|$)" . }}
            {{- fail "set leaderElection.enabled, not --leader-elect in controllerManager.extraArgs" }}
            {{- end }}
            - {{ quote . }}
            {{- end }}
          {{- $env := $manager.env | default list }}
          {{- with .Values.kubernetesClusterDomain }}
          {{- $env = prepend $env (dict "name" "KUBERNETES_CLUSTER_DOMAIN" "value" .) }}
          {{- end }}
          {{- range $field, $value := dict
            "env" $env
            "resources" $manager.resources
            "securityContext" $security.container
            "volumeMounts" $manager.extraVolumeMounts }}
          {{- with $value }}
          {{- dict $field . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            timeoutSeconds: 5
        {{- range $name, $container := $manager.sidecarContainers }}
        {{- merge (dict "name" $name) $container | list | toYaml | nindent 8 }}
        {{- end }}
{{- if $several }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "operator.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "operator.selector" . | nindent 6 }}
{{- end }}
{{- end }}
