{{- $nebula := .Values.nebula }}
{{- $defaults := include "cluster.defaults" . }}
{{- $official := eq $defaults "official" }}
{{- $spec := pick $nebula "alpineImage" "enableBR" "enablePVReclaim" "imagePullPolicy" "logRotate"
  "reference" "schedulerName" "sslCerts" "topologySpreadConstraints" }}
{{- $_ := set $spec "imagePullSecrets" .Values.imagePullSecrets }}

{{- range $name := list "graphd" "metad" "storaged" }}
{{- $values := get $nebula $name }}
{{- $daemon := include "cluster.pods" $values | fromJson }}
{{- $_ := set $daemon "version" ($nebula.version | default (ternary "v3.6.0" $.Chart.AppVersion $official)) }}
{{- /* The official chart gives metad a log volume whatever `enable` says. */}}
{{- if and $values.logVolume (or $values.logVolume.enable (and $official (eq $name "metad"))) }}
{{- $_ := set $daemon "logVolumeClaim" (include "cluster.claim" (list $nebula $values.logVolume.storage) | fromJson) }}
{{- end }}
{{- $_ := set $spec $name $daemon }}
{{- end }}

{{- $service := dict "type" ($nebula.graphd.serviceType | default (ternary "NodePort" "ClusterIP" $official)) }}
{{- if $official }}
{{- $_ := set $service "externalTrafficPolicy" "Local" }}
{{- end }}
{{- $_ := set $spec.graphd "service" $service }}

{{- $_ := merge $spec.metad (include "cluster.given" (pick $nebula.metad "license" "licenseManagerURL") | fromJson) }}
{{- $_ := set $spec.metad "dataVolumeClaim" (include "cluster.claim" (list $nebula $nebula.metad.dataVolume.storage) | fromJson) }}

{{- $claims := list }}
{{- range $nebula.storaged.dataVolumes }}
{{- $claims = append $claims (include "cluster.claim" (list $nebula .storage) | fromJson) }}
{{- end }}
{{- $_ := set $spec.storaged "dataVolumeClaims" $claims }}
{{- $_ := set $spec.storaged "enableAutoBalance" ($nebula.storaged.enableAutoBalance | default false) }}
{{- $_ := set $spec.storaged "enableForceUpdate" ($nebula.enableForceUpdate | default false) }}

{{- if and $nebula.exporter $nebula.exporter.enable $nebula.exporter.replicas }}
{{- $exporter := include "cluster.pods" $nebula.exporter | fromJson }}
{{- $_ := set $spec "exporter" (merge $exporter (pick $nebula.exporter "maxRequests")) }}
{{- end }}

{{- $_ := set $spec "agent" (include "cluster.given" ($nebula.agent | default dict) | fromJson) }}

{{- $console := include "cluster.given" ($nebula.console | default dict) | fromJson }}
{{- if dig "enable" (or $official $console) $console }}
{{- $console = merge (omit $console "enable") (dict "username" "root" "image" "vesoft/nebula-console" "version" "latest") }}
{{- if not (or $console.password $console.passwordSecretRef) }}
{{- $_ := set $console "password" "nebula" }}
{{- end }}
{{- $_ := set $spec "console" $console }}
{{- end }}

{{- $dumps := include "cluster.given" ($nebula.coredumpPreservation | default dict) | fromJson }}
{{- if and $dumps (dig "enable" $official $dumps) }}
{{- $claim := include "cluster.claim" (list $nebula $dumps.volumeSize) | fromJson }}
{{- $_ := set $spec "coredumpPreservation" (dict "maxTimeKept" $dumps.maxTimeKept "volumeSpecs" $claim) }}
{{- end }}

{{- $spec = mergeOverwrite (include "cluster.given" $spec | fromJson) (.Values.extraSpec | default dict) }}
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata:
  name: {{ include "cluster.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict "app.kubernetes.io/managed-by" .Release.Service) (.Values.labels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "nebula-graph.io/chart-defaults" $defaults) (.Values.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
