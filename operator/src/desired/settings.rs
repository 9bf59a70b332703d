//! The operator's own settings, and the user that the pods run as.

/// The operator's own settings that shape a cluster.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_domain: String,
    /// Where the operator's pods run, for network policies.
    pub operator_namespace: String,
    pub adopt_all: bool,
    pub user_ids: UserIds,
}

/// Who picks the user and group ids of the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, clap::ValueEnum)]
#[strum(serialize_all = "lowercase")]
pub enum UserIds {
    /// The platform for new clusters on OpenShift, and otherwise the operator.
    // In `Settings` it remains only on OpenShift: elsewhere it has been replaced by `Fixed`.
    Auto,
    /// The operator: user 999 and group 998.
    Fixed,
    /// The platform, whose admission must add them.
    Platform,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_domain: "cluster.local".into(),
            operator_namespace: "nebula-system".into(),
            adopt_all: false,
            user_ids: UserIds::Fixed,
        }
    }
}

/// The user that a component's containers run as, unless its spec names one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum RunAs {
    /// User 999 and group 998.
    #[default]
    Fixed,
    /// Whatever the platform's admission adds, as OpenShift's does.
    Platform,
    /// The image's user. Adopted daemons that were root stay so: root owns their files, and
    /// `fsGroup` does not reach every kind of volume.
    Root,
}

impl RunAs {
    /// For pods that have no files yet.
    pub fn for_new_pods(settings: &Settings) -> Self {
        match settings.user_ids {
            UserIds::Fixed => Self::Fixed,
            UserIds::Auto | UserIds::Platform => Self::Platform,
        }
    }
}
