{{- /* The names are the official chart's. The operator's own budgets have no "-pdb" at the end. */}}
{{- range $component, $budget := .Values.pdb }}
{{- if $budget.enable }}
{{- $field := ternary "maxUnavailable" "minAvailable" (regexMatch "^(0$|-)" (toString ($budget.minAvailable | default 0))) }}
{{- $limit := dig $field 1 $budget | toString }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "cluster.name" $ }}-{{ $component }}-pdb
  namespace: {{ $.Release.Namespace | quote }}
spec:
  {{ $field }}: {{ $limit }}
  selector:
    matchLabels:
      app.kubernetes.io/cluster: {{ include "cluster.name" $ | quote }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
{{- end }}
