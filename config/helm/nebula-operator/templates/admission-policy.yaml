{{- include "operator.completeValues" . }}
{{- if .Values.admissionPolicy.create }}
{{ .Files.Get "files/admission-policy.yaml" }}
{{- end }}
