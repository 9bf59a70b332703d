{{- include "operator.completeValues" . }}
{{- if .Values.controllerManager.create }}
{{- $name := print (include "operator.name" . | trunc 55 | trimSuffix "-") "-metrics" }}
{{- $monitor := .Values.metrics.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "operator.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "operator.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
      appProtocol: http
{{- if $monitor.create }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "operator.labels" . | fromYaml) ($monitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "operator.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      # A metric's `namespace` is its cluster's, not the operator's.
      honorLabels: true
{{- end }}
{{- end }}
