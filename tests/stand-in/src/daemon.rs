//! What a daemon is started with.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

/// A daemon's identity. Names are compared as text and never resolved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr {
    /// The value of `--local_ip`.
    pub host: Arc<str>,
    /// The main Thrift port.
    pub port: u16,
}

impl Addr {
    /// The address `host:port`.
    pub fn new(host: impl Into<Arc<str>>, port: u16) -> Self {
        Self { host: host.into(), port }
    }

    /// The zone that `addHosts` makes for this host.
    pub fn default_zone(&self) -> String {
        format!("default_zone_{}_{}", self.host, self.port)
    }

    /// This host as a parameter of a balance job.
    pub fn job_para(&self) -> String {
        format!("\"{}\":{}", self.host, self.port)
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Names a volume. One that was never used, or was destroyed, is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeId(pub Arc<str>);

impl VolumeId {
    /// The volume of that name.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Which of the three programs a daemon is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// `nebula-metad`.
    Meta,
    /// `nebula-storaged`.
    Storage,
    /// `nebula-graphd`.
    Graph,
}

/// The settings of one daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Daemon {
    /// The program.
    pub role: Role,
    /// Its identity.
    pub addr: Addr,
    /// Every metad. A metad's raft group is these and itself, whether or not it is listed.
    pub metads: Vec<Addr>,
    /// The time between heartbeats.
    pub heartbeat: Duration,
    /// How many of its own heartbeat intervals a metad lets pass before a host is OFFLINE.
    pub expired_time_factor: u32,
    /// Where its data lives. Without a volume the data ends with the process.
    pub volume: Option<VolumeId>,
    /// Whether a storaged keeps the cluster id beside its data.
    pub cluster_id_on_volume: bool,
    /// Whether a starting storaged deletes the spaces that metad does not know.
    pub auto_remove_invalid_space: bool,
    /// The flags it starts with. Where a field above says the same thing, the field counts.
    pub flags: BTreeMap<String, String>,
}

impl Daemon {
    /// A daemon with NebulaGraph's defaults and no volume.
    pub fn new(role: Role, addr: Addr, metads: Vec<Addr>) -> Self {
        Self {
            role,
            addr,
            metads,
            heartbeat: Duration::from_secs(10),
            expired_time_factor: 5,
            volume: None,
            cluster_id_on_volume: false,
            auto_remove_invalid_space: true,
            flags: BTreeMap::new(),
        }
    }
}

/// Why a daemon exits as soon as it is started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    /// Another process has its address.
    #[error("{0} is already running")]
    AlreadyRunning(Addr),
    /// Another process holds the lock on its data.
    #[error("volume {0} is in use by another daemon")]
    VolumeInUse(VolumeId),
    /// A flag without a usable default was left out.
    #[error("--{0} must be set")]
    MissingFlag(&'static str),
    /// A known flag has a value of the wrong type.
    #[error("`{value}` is not a valid value for --{flag}")]
    BadFlag {
        /// The flag's name.
        flag: &'static str,
        /// What it was set to.
        value: String,
    },
}
