//! What a Job is asked to do, and what it answers.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use nebula_meta_client::Host;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::store::{Location, Problem};

/// The container's working directory. Every path in a task is relative to it.
pub(super) const WORKING_DIRECTORY: &str = "/job";
pub(super) const CONTAINER: &str = "backup";
/// The container's termination message, which holds an `Outcome`.
pub(super) const OUTCOME_FILE: &str = "outcome";
pub(super) const TLS_FOLDER: &str = "certs";
/// With this exit code the Job fails at once. With any other it is run again.
pub(super) const FINAL_FAILURE: u8 = 3;

pub(super) type Outcome = Result<Report, Problem>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The UID of the object that it works for.
    pub owner: String,
    /// Which part of that work it is, such as `upload-storaged-2`.
    pub step: String,
    pub location: Location,
    /// The member's data paths, if the Job mounts its volumes.
    pub data_paths: Vec<PathBuf>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Tries the store.
    Check,
    /// Makes the checkpoints of all storaged, copies the catalogue, and writes the draft.
    Checkpoint(Box<Checkpoint>),
    /// Sends a member's checkpoints, and then removes them.
    Upload {
        backup: String,
        member: String,
        volume: String,
    },
    RemoveCheckpoints {
        backup: String,
    },
    Commit {
        backup: String,
    },
    Delete {
        backup: String,
    },
    /// Prints the backup's `Contents` as its result.
    Describe {
        backup: String,
    },
    Download {
        backup: String,
        member: String,
    },
    /// Offers metad's files on that port of `POD_IP`, encrypted with `secret`, until it is stopped.
    SendCatalogue {
        port: u16,
        secret: String,
    },
    /// Fetches them to a volume on which no metad has run.
    ReceiveCatalogue {
        from: SocketAddr,
        secret: String,
    },
    /// Prints a `Listed` for each backup as its result.
    List,
    /// Reads a backup whole, and prints a `Listed` as its result.
    Verify {
        backup: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub backup: String,
    /// The part of the cluster's spec that goes into the manifest, and what to say of the rest.
    pub spec: Value,
    pub warnings: Vec<String>,
    /// The only spaces that may be blocked, because the operator unblocks these if the Job dies.
    pub spaces: Vec<i32>,
    pub metads: Vec<Daemon>,
    /// The ordinal of the metad whose volume the Job has.
    pub own_metad: u32,
    /// Every registered storaged.
    pub storageds: Vec<Daemon>,
    pub storaged_data_paths: usize,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Daemon {
    pub ordinal: u32,
    pub name: String,
    pub port: u16,
    pub ip: Option<IpAddr>,
}

impl Daemon {
    pub fn host(&self) -> Host {
        Host::new(&self.name, self.port)
    }
}

/// How to speak TLS with the certificates in `TLS_FOLDER`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TlsFiles {
    pub has_client_certificate: bool,
    pub server_name: Option<String>,
    pub insecure_skip_verify: bool,
    pub all_ports: bool,
}

/// What a Job that ended well has to say. Each kind of work fills its own fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Whether the store has an earlier backup of the cluster.
    pub has_earlier: bool,
    pub blocked_milliseconds: u64,
    pub warnings: Vec<String>,
    pub bytes: u64,
    pub sent: u64,
}

/// One line of a Job's log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Line {
    Progress {
        done: u64,
        total: u64,
    },
    /// For what does not fit in a termination message, which has 4 KiB.
    Result(Value),
}
