//! The kinds of Kubernetes object that the operator writes.

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::Display,
)]
pub enum Kind {
    StatefulSet,
    Pod,
    PersistentVolumeClaim,
    ConfigMap,
    Service,
    PodDisruptionBudget,
    NetworkPolicy,
    ServiceAccount,
    Role,
    RoleBinding,
    Deployment,
}

impl Kind {
    /// Its API version and plural.
    pub fn api(self) -> (&'static str, &'static str) {
        match self {
            Self::StatefulSet => ("apps/v1", "statefulsets"),
            Self::Pod => ("v1", "pods"),
            Self::PersistentVolumeClaim => ("v1", "persistentvolumeclaims"),
            Self::ConfigMap => ("v1", "configmaps"),
            Self::Service => ("v1", "services"),
            Self::PodDisruptionBudget => ("policy/v1", "poddisruptionbudgets"),
            Self::NetworkPolicy => ("networking.k8s.io/v1", "networkpolicies"),
            Self::ServiceAccount => ("v1", "serviceaccounts"),
            Self::Role => ("rbac.authorization.k8s.io/v1", "roles"),
            Self::RoleBinding => ("rbac.authorization.k8s.io/v1", "rolebindings"),
            Self::Deployment => ("apps/v1", "deployments"),
        }
    }
}

/// An object's kind and name.
pub type ObjectKey = (Kind, String);
