{{/* In each namespace that has NebulaClusters. */}}
{{- define "operator.rules.clusters" -}}
- apiGroups: [apps.nebula-graph.io]
  resources: [nebulaclusters]
  # A restore creates a cluster, and deletes it if it fails.
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps.nebula-graph.io]
  resources: [nebulaclusters/status, nebulabackups/status, nebulacronbackups/status, nebularestores/status]
  verbs: [patch]
- apiGroups: [apps.nebula-graph.io]
  resources: [nebulaclusters/finalizers]
  verbs: [update]
- apiGroups: [apps.nebula-graph.io]
  resources: [nebulabackups]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps.nebula-graph.io]
  resources: [nebularestores]
  verbs: [get, list, watch, patch]
- apiGroups: [apps.nebula-graph.io]
  resources: [nebulacronbackups]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, create, delete]
# The Jobs print their progress.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# To warn that these are not supported.
- apiGroups: [autoscaling.nebula-graph.io]
  resources: [nebulaautoscalers]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
# It creates root's Secret, and deletes that with the claims under enablePVReclaim.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [apps]
  resources: [statefulsets, deployments]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, delete]
# The exporter's identity, which finds the pods of its namespace.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [get, list, watch, create, update, delete]
{{- end }}

{{/* What no namespaced Role can grant. */}}
{{- define "operator.rules.reads" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [list]
# To tell whether a shard in another namespace still runs.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get]
{{- end }}

{{/* In the operator's own namespace. */}}
{{- define "operator.rules.election" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{/* In the operator's own namespace: its Jobs run the image of its own pod. */}}
{{- define "operator.rules.self" -}}
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
{{- end }}
