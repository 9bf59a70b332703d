{{- include "operator.completeValues" . }}
{{- /* Helm never upgrades what is in a crds folder, so the CRD is a template. */}}
{{- if .Values.crd.create }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- if or .Values.upgradeCRD (not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
{{- /* Deleting the CRD would delete every cluster. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
{{ toYaml $crd }}
{{- end }}
{{- end }}
