{{- define "operator.name" -}}
{{ .Values.fullnameOverride | default .Values.nameOverride | default "nebula-operator" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/*
`helm upgrade --reuse-values` puts the old chart's defaults in place of values.yaml. The official
chart's lack whole sections of ours, so each template first fills those in from a copy of values.yaml.
Otherwise nothing is filled in, because a key that is missing was then set to null on purpose.
*/}}
{{- define "operator.completeValues" -}}
{{- $values := .Values }}
{{- if not (and $values.admissionPolicy $values.crd $values.leaderElection $values.metrics $values.rbac) }}
{{- include "operator.fill" (list $values (.Files.Get "files/defaults.yaml" | fromYaml)) }}
{{- end }}
{{- end }}

{{/* Gives the first map the keys that only the second has. `merge` would also replace false and 0. */}}
{{- define "operator.fill" -}}
{{- $values := first . }}
{{- range $key, $default := last . }}
{{- if not (hasKey $values $key) }}
{{- $_ := set $values $key $default }}
{{- else if and (kindIs "map" $default) (kindIs "map" (get $values $key)) }}
{{- include "operator.fill" (list (get $values $key) $default) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The security contexts of the operator's pod and container, as JSON. */}}
{{- define "operator.security" -}}
{{- $pod := .Values.controllerManager.podSecurityContext | default dict | deepCopy }}
{{- $container := .Values.controllerManager.securityContext | default dict | deepCopy }}
{{- /* The official chart gives securityContext to the pod, so it may hold fields that only pods have. */}}
{{- range list "fsGroup" "fsGroupChangePolicy" "seLinuxChangePolicy" "supplementalGroups" "supplementalGroupsPolicy" "sysctls" }}
{{- if hasKey $container . }}
{{- $_ := set $pod . (get $container .) }}
{{- $_ := unset $container . }}
{{- end }}
{{- end }}
{{- /* OpenShift admits only the ids of the namespace's range, or none. */}}
{{- $ids := .Values.podUserIds | default "auto" }}
{{- if or (eq $ids "platform") (and (eq $ids "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- range list "runAsUser" "runAsGroup" }}
{{- if eq (int (get $pod .)) 65532 }}
{{- $_ := unset $pod . }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson (dict "pod" $pod "container" $container) }}
{{- end }}

{{/* The clusters' network policies admit this name, so no override changes it. */}}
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
