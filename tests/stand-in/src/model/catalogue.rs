//! What metad stores, with the truth about each partition beside it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Accounts, Job, catch_up::Lag};
use crate::{Addr, Role, VolumeId};

/// Tells one catalogue from another.
pub type ClusterId = i64;
/// Spaces and jobs draw their ids from one counter.
pub type SpaceId = i32;
/// Unique across spaces.
pub type JobId = i32;
/// Partitions are numbered from 1.
pub type PartId = i32;

/// What a space is created with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpaceSpec {
    /// Its name.
    pub name: String,
    /// The number of partitions; 0 means 100.
    pub partitions: usize,
    /// The copies of each; 0 means 1.
    pub replica_factor: usize,
    /// The zones it may use; none means all that exist now.
    pub zones: Vec<String>,
    /// The length of its string vertex ids, or `None` for integer ids.
    pub vid_length: Option<i16>,
}

impl SpaceSpec {
    /// A space over all zones.
    pub fn new(name: impl Into<String>, partitions: usize, replica_factor: usize) -> Self {
        Self {
            name: name.into(),
            partitions,
            replica_factor,
            zones: Vec::new(),
            vid_length: Some(32),
        }
    }
}

/// A graph space.
#[derive(Clone, Debug)]
pub struct Space {
    /// Its id.
    pub id: SpaceId,
    /// Its name.
    pub name: String,
    /// The copies that each partition should have.
    pub replica_factor: usize,
    /// The zones it may use.
    pub zones: Vec<String>,
    /// The length of its string vertex ids, or `None` for integer ids.
    pub vid_length: Option<i16>,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
    /// The size of one copy of one partition.
    pub partition_bytes: u64,
    /// Whether `/rocksdb_property` refuses to tell its size.
    pub hides_size: bool,
}

impl Space {
    /// The partitions that metad has placed on `host`.
    pub fn parts_on<'a>(&'a self, host: &'a Addr) -> impl Iterator<Item = PartId> + 'a {
        self.partitions.iter().filter(|part| part.peers.contains(host)).map(|part| part.id)
    }
}

/// A copy of a partition that really exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// The storaged that wrote it.
    pub host: Addr,
    /// Where it lies.
    pub volume: VolumeId,
}

/// One partition: where metad says it is, and where it is.
#[derive(Clone, Debug, Default)]
pub struct Partition {
    /// Its number.
    pub id: PartId,
    /// metad's placement.
    pub peers: Vec<Addr>,
    /// Its raft leader, which metad learns a heartbeat later.
    pub leader: Option<Addr>,
    pub(super) replicas: Vec<Replica>,
    /// The data is gone; any replicas are of the empty partition that took its place.
    pub(super) lost: bool,
    pub(super) term: i64,
    pub(super) reported_leader: Option<(Addr, i64)>,
    pub(super) elect_at: Option<Duration>,
    pub(super) refill_at: Option<Duration>,
    /// The holders that restarted, and so missed part of the log.
    pub(super) lags: Vec<(Addr, Lag)>,
}

impl Partition {
    /// The copies that hold its data, whether or not their hosts run.
    pub fn good_copies(&self) -> &[Replica] {
        if self.lost { &[] } else { &self.replicas }
    }

    pub(super) fn majority(&self) -> usize {
        self.peers.len() / 2 + 1
    }

    pub(super) fn lag_of(&self, host: &Addr) -> Option<&Lag> {
        self.lags.iter().find(|(member, _)| member == host).map(|(_, lag)| lag)
    }

    pub(super) fn elect(&mut self, leader: Addr) {
        self.lags.retain(|(member, _)| *member != leader);
        self.leader = Some(leader);
        self.term += 1;
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Heartbeat {
    pub role: Role,
    pub at: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Catalogue {
    /// `None` until the first election.
    pub id: Option<ClusterId>,
    /// A host is registered exactly when a zone lists it.
    pub zones: BTreeMap<String, Vec<Addr>>,
    pub heartbeats: BTreeMap<Addr, Heartbeat>,
    pub spaces: BTreeMap<SpaceId, Space>,
    pub jobs: BTreeMap<JobId, Job>,
    pub last_id: i32,
    pub listener_spaces: BTreeSet<SpaceId>,
    pub has_text_service: bool,
    pub text_indexes: BTreeSet<String>,
    pub accounts: Accounts,
}

impl Catalogue {
    pub(super) fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn is_registered(&self, host: &Addr) -> bool {
        self.zones.values().any(|hosts| hosts.contains(host))
    }

    pub(super) fn hosts_of(&self, zone: &str) -> &[Addr] {
        self.zones.get(zone).map_or(&[], Vec::as_slice)
    }

    pub(super) fn partition(&self, space: SpaceId, part: PartId) -> Option<&Partition> {
        self.spaces.get(&space)?.partitions.get(index_of(part)?)
    }

    pub(super) fn partition_mut(&mut self, space: SpaceId, part: PartId) -> Option<&mut Partition> {
        self.spaces.get_mut(&space)?.partitions.get_mut(index_of(part)?)
    }
}

fn index_of(part: PartId) -> Option<usize> {
    usize::try_from(part).ok()?.checked_sub(1)
}
