//! What a backup must remember between passes. It is stored in `status.ledger`.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use nebula_crds::Component;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::job::{DataMounts, PodSecurity};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Waits for the cluster and the Secrets to exist.
    #[default]
    Preparing,
    /// Tries the store, before anything is done to the cluster.
    Checking,
    /// Waits until the cluster is held still for it.
    Waiting,
    Checkpointing,
    Uploading,
    Committing,
    /// Unblocks writes again and again, until the Job that blocks them is gone.
    Stopping,
    /// Removes Jobs and checkpoints.
    Cleaning,
    Done,
}

impl Stage {
    /// Whether the cluster is asked to hold still. Cleaning does not ask: it may wait for a lost
    /// member, whose rebuild would in turn wait for it.
    pub fn asks_for_hold(self) -> bool {
        matches!(self, Self::Waiting | Self::Checkpointing | Self::Uploading | Self::Stopping)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub stage: Stage,
    /// When the stage last changed, or bytes were last sent.
    pub progress_at: Timestamp,
    /// The UID of the cluster.
    pub cluster: String,
    /// How to get at a metad's and a storaged's volumes when their pods are gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<(Access, Access)>,
    /// How many checkpoints have been begun.
    pub attempts: u32,
    /// The ids of the spaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spaces: Vec<i32>,
    /// A digest of the addresses that the pods had when the checkpoint began.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub addresses: String,
    /// The members whose volumes may have a checkpoint of this backup.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub checkpoints: BTreeSet<Member>,
    /// The ordinals of the storaged that may be refusing writes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub blocked: BTreeSet<u32>,
    /// Why the last attempt was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setback: Option<String>,
    /// Whether the backup has been deleted from the store.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_erased: bool,
}

/// What a Job takes from a daemon's pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub mounts: DataMounts,
    pub security: PodSecurity,
    /// Its tolerations and pull secrets, as fields of a pod's spec.
    pub pod: Value,
}

/// A metad or storaged, by ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Member {
    Metad(u32),
    Storaged(u32),
}

impl Member {
    pub fn pod(self) -> (Component, u32) {
        match self {
            Self::Metad(ordinal) => (Component::Metad, ordinal),
            Self::Storaged(ordinal) => (Component::Storaged, ordinal),
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.pod().0, self.pod().1)
    }
}

/// One Job. Its text is the end of the Job's name.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Step {
    #[strum(to_string = "check")]
    Check,
    #[strum(to_string = "checkpoint")]
    Checkpoint,
    #[strum(to_string = "upload-{0}")]
    Upload(Member),
    #[strum(to_string = "commit")]
    Commit,
    #[strum(to_string = "clean-{0}")]
    Clean(Member),
    #[strum(to_string = "delete")]
    Delete,
}

impl Ledger {
    /// Whether the cleanup would take a volume for gone. A cache can lack a claim that is new, so
    /// that must be read from the API server.
    pub fn would_forget_a_checkpoint(&self, objects: &crate::facts::Objects) -> bool {
        let lacks_claim = |member: &Member| {
            let (component, ordinal) = member.pod();
            let mut claims = objects.components[component].claims_of(ordinal);
            !claims.any(|(name, _)| crate::names::is_data_template(name))
        };
        self.stage == Stage::Cleaning && self.checkpoints.iter().any(lacks_claim)
    }
}
