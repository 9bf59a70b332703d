{{- define "operator.name" -}}
{{ .Values.nameOverride | default "nebula-operator" }}
{{- end }}

{{/* The clusters' network policies admit this name, so nameOverride does not change it. */}}
{{- define "operator.selector" -}}
app.kubernetes.io/name: nebula-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "operator.labels" -}}
{{ include "operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "operator.metadata" -}}
name: {{ include "operator.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "operator.labels" . | nindent 2 }}
{{- end }}

{{/* watchNamespaces, given as a list or as text, with commas between the names. */}}
{{- define "operator.namespaces" -}}
{{ .Values.watchNamespaces | join "," | nospace | splitList "," | compact | uniq | join "," }}
{{- end }}

{{- define "operator.image" -}}
{{- $image := .Values.image.nebulaOperator.image | default (print "nebula-operator:" .Chart.AppVersion) }}
{{- if regexMatch "(^|/)vesoft/nebula-operator([:@]|$)" $image }}
{{- fail (print $image " is the official operator; set image.nebulaOperator.image to an image of this one") }}
{{- end }}
{{- $image }}
{{- end }}

{{/* A role and its binding to the operator. With no namespace they are cluster-wide. */}}
{{- define "operator.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "operator.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  {{- include . $.root | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "operator.name" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
