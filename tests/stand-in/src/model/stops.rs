//! The record of what each stop of a metad or storaged cost.

use std::time::Duration;

use super::{Model, PartId, SpaceId};
use crate::{Addr, Role};

/// A metad or storaged was stopped, or crashed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    /// The model's time.
    pub at: Duration,
    /// The daemon.
    pub addr: Addr,
    /// What it ran.
    pub role: Role,
    /// How many partitions with more than one replica it led.
    pub led_partitions: usize,
    /// Whether it was the meta leader.
    pub was_meta_leader: bool,
    /// Whether metad had a caught-up majority, and has none without it. True of a lone metad.
    pub broke_meta_majority: bool,
    /// The partitions with three or more replicas of which the same is true.
    pub broke_partitions: Vec<(SpaceId, PartId)>,
}

impl Stop {
    /// Whether it took the caught-up majority from metad or from any partition.
    pub fn broke_majority(&self) -> bool {
        self.broke_meta_majority || !self.broke_partitions.is_empty()
    }
}

impl Model {
    /// Every stop so far, oldest first.
    pub fn stops(&self) -> &[Stop] {
        &self.stops
    }

    /// Must come while the daemon still runs.
    pub(super) fn record_stop(&mut self, addr: &Addr) {
        let daemon = self.running.get(addr).map(|process| &process.daemon);
        let Some(daemon) = daemon.filter(|daemon| daemon.role != Role::Graph) else { return };
        let meta_majority = daemon.metads.len() / 2 + 1;
        let mut stop = Stop {
            at: self.now,
            addr: addr.clone(),
            role: daemon.role,
            led_partitions: 0,
            was_meta_leader: self.meta_leader() == Some(addr),
            broke_meta_majority: tips(self.caught_up_metads(), addr, meta_majority),
            broke_partitions: Vec::new(),
        };
        for space in self.spaces().filter(|space| space.replica_factor > 1) {
            for part in space.partitions.iter().filter(|part| part.peers.contains(addr)) {
                stop.led_partitions += usize::from(part.leader.as_ref() == Some(addr));
                if space.replica_factor >= 3
                    && tips(self.caught_up_members(part), addr, part.majority())
                {
                    stop.broke_partitions.push((space.id, part.id));
                }
            }
        }
        self.stops.push(stop);
    }
}

/// Whether the members are a majority with `leaver`, and none without.
fn tips<'a>(members: impl Iterator<Item = &'a Addr>, leaver: &Addr, majority: usize) -> bool {
    let (count, among) = members.fold((0, false), |(n, among), m| (n + 1, among || m == leaver));
    among && count == majority
}
