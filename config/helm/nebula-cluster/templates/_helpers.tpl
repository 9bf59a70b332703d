{{- define "cluster.name" -}}
{{ .Values.nameOverride | default "nebula-cluster" }}
{{- end }}

{{/* Whose defaults apply: "official" or "own". The cluster remembers it in an annotation. */}}
{{- define "cluster.defaults" -}}
{{- $official := .Values.officialDefaults }}
{{- if not (kindIs "bool" $official) }}
{{- $official = false }}
{{- if .Capabilities.APIVersions.Has "apps.nebula-graph.io/v1alpha1" }}
{{- with lookup "apps.nebula-graph.io/v1alpha1" "NebulaCluster" .Release.Namespace (include "cluster.name" .) }}
{{- $official = ne (dig "annotations" "nebula-graph.io/chart-defaults" "" .metadata) "own" }}
{{- end }}
{{- end }}
{{- end }}
{{- ternary "official" "own" $official }}
{{- end }}

{{/* The entries of a map that are not empty. False and 0 are values. */}}
{{- define "cluster.given" -}}
{{- $given := dict }}
{{- range $key, $value := . }}
{{- if or $value (kindIs "bool" $value) (kindIs "float64" $value) (kindIs "int64" $value) }}
{{- $_ := set $given $key $value }}
{{- end }}
{{- end }}
{{- toJson $given }}
{{- end }}

{{/* Takes the `nebula` values and a size. */}}
{{- define "cluster.claim" -}}
{{- $resources := dict "requests" (dict "storage" (last .)) }}
{{- include "cluster.given" (dict "resources" $resources "storageClassName" (first .).storageClassName) }}
{{- end }}

{{/* The fields that all pods have, from a component's values. */}}
{{- define "cluster.pods" -}}
{{- $pods := pick . "affinity" "config" "env" "image" "initContainers" "livenessProbe" "nodeSelector"
  "podSecurityContext" "priorityClassName" "readinessProbe" "replicas" "resources" "securityContext"
  "serviceAccountName" "sidecarContainers" "terminationGracePeriodSeconds" "tolerations" "version"
  "volumeMounts" "volumes" }}
{{- $_ := set $pods "labels" .podLabels }}
{{- $_ := set $pods "annotations" .podAnnotations }}
{{- include "cluster.given" $pods }}
{{- end }}
