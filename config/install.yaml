apiVersion: v1
kind: Namespace
metadata:
  name: nebula-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nebula-operator
  namespace: nebula-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nebula-operator
rules:
  - apiGroups: [apps.nebula-graph.io]
    resources: [nebulaclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps.nebula-graph.io]
    resources: [nebulaclusters/status]
    verbs: [patch]
  - apiGroups: [apps.nebula-graph.io]
    resources: [nebulaclusters/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, configmaps, services, serviceaccounts]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets, persistentvolumes]
    verbs: [get]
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
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nebula-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nebula-operator
subjects:
  - kind: ServiceAccount
    name: nebula-operator
    namespace: nebula-system
