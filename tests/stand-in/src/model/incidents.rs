//! The record of traps that were sprung.

use std::time::Duration;

use super::{JobId, Model, Move, PartId, SpaceId};
use crate::{Addr, VolumeId};

/// Harm that NebulaGraph lets its operator do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trap {
    /// The planner loops on this job, and its metad starts no other until it is killed.
    PlannerSpun(SpaceId, JobId),
    /// This type 6 job was stopped before it had a plan, which crashed metad.
    StoppedTooEarly(SpaceId, JobId),
    /// This job names a host whose port is not a number, which crashed metad.
    MalformedHost(SpaceId, JobId),
    /// The target was dropped while the move was under way.
    LandedOnUnregisteredHost(Move),
    /// The target had only just given the partition up, and deleted the new copy.
    MovedStraightBack(Move),
    /// A storaged joined a catalogue that does not know the data on this volume, and deleted it.
    VolumeErased(Addr, VolumeId),
    /// A majority of metad on empty volumes began a new catalogue in place of an earlier one.
    CatalogueReplaced,
    /// The metads run with lists under which two could lead at once.
    TwoMetaLeaders,
    /// A metad was filled from the leader's log, and then deleted its full-text indexes.
    TextIndexesLost,
    /// No good copy of this partition is left.
    PartitionLost(SpaceId, PartId),
}

/// A trap, and when it was sprung.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    /// The model's time.
    pub at: Duration,
    /// What happened.
    pub trap: Trap,
}

impl Model {
    /// Every trap sprung so far, oldest first.
    pub fn incidents(&self) -> &[Incident] {
        &self.incidents
    }

    pub(super) fn spring(&mut self, trap: Trap) {
        self.incidents.push(Incident { at: self.now, trap });
    }
}
