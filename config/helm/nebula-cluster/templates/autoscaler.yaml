{{- $values := .Values.nebula.graphd.autoscaler | default dict }}
{{- if $values.enable }}
{{- /* `helm upgrade --reuse-values` from an older chart has no defaults for these. */}}
{{- $policy := include "cluster.given" (omit $values "enable") | fromJson }}
apiVersion: autoscaling.nebula-graph.io/v1alpha1
kind: NebulaAutoscaler
metadata:
  name: {{ include "cluster.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  nebulaClusterRef:
    name: {{ include "cluster.name" . | quote }}
  graphdPolicy:
    {{- merge $policy (dict "minReplicas" 2 "maxReplicas" 5) | toYaml | nindent 4 }}
{{- end }}
