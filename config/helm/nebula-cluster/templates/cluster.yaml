{{- $spec := include "cluster.spec" . | fromJson }}
{{- $kept := include "cluster.kept" . | fromJson }}
{{- range $path, $value := $kept.values }}
{{- $keys := splitList "." $path }}
{{- $_ := set (get $spec (first $keys)) (last $keys) $value }}
{{- end }}

{{- $records := dict "nebula-graph.io/chart-defaults" (include "cluster.defaults" .)
  "nebula-graph.io/chart-asked-for" (toJson $kept.digests) }}
{{- with include "cluster.ignored" . | fromJson }}
{{- $_ := set $records "nebula-graph.io/chart-ignored-values" (toJson .) }}
{{- end }}
apiVersion: apps.nebula-graph.io/v1alpha1
kind: NebulaCluster
metadata:
  name: {{ include "cluster.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict "app.kubernetes.io/managed-by" .Release.Service) (.Values.labels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- merge $records (.Values.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
