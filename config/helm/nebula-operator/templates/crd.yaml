{{- include "operator.completeValues" . }}
{{- /* Helm never upgrades what is in a crds folder, so the CRDs are a template. */}}
{{- if .Values.crd.create }}
{{- range .Files.Get "files/crd.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- /* The official chart leaves its backup CRDs behind, and Helm fails over an object that it does not own. */}}
{{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) $.Release.Name }}
{{- if or (not $live) (and $.Values.upgradeCRD (or $isOurs (eq $crd.spec.names.kind "NebulaCluster"))) }}
{{- /* Deleting a CRD would delete every cluster, or every backup. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
