{{- include "operator.completeValues" . }}
{{- $name := include "operator.name" . }}
{{- $namespaces := include "operator.namespaces" . | splitList "," | compact }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "operator.metadata" . | nindent 2 }}

{{- if not $namespaces }}
{{- include "operator.grant" (dict "root" . "name" $name "rules" (list "operator.rules.clusters" "operator.rules.reads")) }}
{{- else if .Values.rbac.clusterReads }}
{{- include "operator.grant" (dict "root" . "name" $name "rules" (list "operator.rules.reads")) }}
{{- end }}

{{- range $namespaces }}
{{- include "operator.grant" (dict "root" $ "name" $name "namespace" . "rules" (list "operator.rules.clusters")) }}
{{- end }}

{{- if and $namespaces (not (has .Release.Namespace $namespaces)) }}
{{- include "operator.grant" (dict "root" . "name" (print $name "-self") "namespace" .Release.Namespace "rules" (list "operator.rules.self")) }}
{{- end }}

{{- if .Values.leaderElection.enabled }}
{{- include "operator.grant" (dict "root" . "name" (print $name "-election") "namespace" .Release.Namespace "rules" (list "operator.rules.election")) }}
{{- end }}
