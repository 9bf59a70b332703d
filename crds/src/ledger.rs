//! What the operator must remember, because it cannot be observed again.
//!
//! Losing the ledger loses no data: at worst a balance is forgotten, a backoff starts anew, or a
//! user that the operator created counts as made by hand.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The operator's own notes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// Unfinished work, by space.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spaces: Vec<SpaceDebt>,
    /// A leader balance that is owed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaders: Option<LeaderDebt>,
    /// The latest start of a storaged that leader balancing has taken into account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaders_checked_for: Option<Time>,
    /// Ordinals of storaged pods that did not fit in their zone and may take any.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub any_zone: BTreeSet<u32>,
    /// The NebulaBackup for which hosts and volumes are held still, as namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    /// The spaces that were created, until clients can use them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub new_spaces: BTreeSet<String>,
    /// The users that the operator created. It drops no other.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub created_users: BTreeSet<String>,
    /// The users that were changed, until every graphd has heard of it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub changed_users: BTreeSet<String>,
    /// The users that have lost a role, each with the newest of its sessions that must end, or 0 until that is known.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sign_outs: BTreeMap<String, i64>,
    /// Whether root's generated Secret has existed, so that its loss changes no password.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_root_secret: bool,
    /// The step that a change to metad's members has reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metads: Option<MetadChange>,
}

/// A step in adding, removing or rebuilding a metad.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MetadChange {
    /// How many metads run.
    pub members: i32,
    /// How many they are told of in `--meta_server_addrs`.
    pub listed: i32,
    /// Whether the catalogue is being copied to the volume of the next member.
    pub seeding: bool,
    /// Whether the last member is new, and the others are not told of it yet.
    pub joining: bool,
    /// The id of the catalogue, which every member must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
}

impl Ledger {
    /// Whether there is nothing to remember.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Unfinished work in one space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpaceDebt {
    /// The space's id.
    pub space: i32,
    /// Whether hosts were registered that data has not been spread over.
    pub balance: bool,
    /// Ordinals of hosts that a job was asked to empty. Those that stay are filled again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub emptied: BTreeSet<u32>,
    /// Copies that had to move when the work began.
    pub total: i32,
    /// The latest data job asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
}

/// A data job that was asked for. It is noted first, because the reply can be lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Attempt {
    /// The job's id is higher than this.
    pub after_job: i32,
    /// Whether it empties leaving hosts, rather than spreading data.
    pub drains: bool,
    /// Whether it moves data between zones, or only within them.
    pub across_zones: bool,
    /// Ordinals of the hosts that it names.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<i32>")]
    pub hosts: BTreeSet<u32>,
    /// The wanted number of hosts at the time.
    pub replicas: i32,
    /// The metad that led at the time. Its successor will not resume the job.
    pub metad: String,
    /// Copies that had to move at the time.
    pub left: i32,
    /// Tries in a row that moved nothing, this one included.
    pub tries: i32,
    /// Why the try before this one failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When it was asked for.
    pub at: Option<Time>,
}

/// A leader balance that is owed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LeaderDebt {
    /// Whether data moved. Then one balance is run; after a restart, a few while leaders are uneven.
    pub data_moved: bool,
    /// Balances run so far.
    pub rounds: i32,
}
