{{- define "cluster.name" -}}
{{ .Values.nameOverride | default "nebula-cluster" }}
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
{{- $pods := pick . "affinity" "config" "env" "image" "initContainers" "lifecycle" "livenessProbe"
  "nodeSelector" "podSecurityContext" "priorityClassName" "readinessProbe" "replicas" "resources"
  "securityContext" "serviceAccountName" "sidecarContainers" "startupProbe"
  "terminationGracePeriodSeconds" "tolerations" "version" "volumeMounts" "volumes" }}
{{- $_ := set $pods "labels" .podLabels }}
{{- $_ := set $pods "annotations" .podAnnotations }}
{{- include "cluster.given" $pods }}
{{- end }}
