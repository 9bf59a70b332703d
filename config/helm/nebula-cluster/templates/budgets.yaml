{{- range $component, $budget := .Values.pdb }}
{{- if $budget.enable }}
{{- $field := ternary "maxUnavailable" "minAvailable" (has (toString ($budget.minAvailable | default 0)) (list "0" "-1")) }}
{{- $limit := get $budget $field | toString }}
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
