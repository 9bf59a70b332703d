//! Judges the operator by what is true in the models. It shares no logic with the planner.

mod accounts;
mod backups;
mod causes;
mod data;
mod incidents;
mod majority;
mod members;
mod progress;
mod reached;
mod safety;
mod standstill;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::AddAssign,
    time::Duration,
};

use nebula_crds::Component;
use nebula_stand_in::{JobId, Model, PartId, SpaceId, VolumeId};
use strum::IntoEnumIterator;

use crate::{manifest::Manifest, world::World};

/// A promise of the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A pod or a claim goes only when its host is unregistered, empty and the target of no move.
    DrainFirst,
    /// A metad that has lost its catalogue is not believed.
    SameCatalogue,
    /// A scale-in that leaves too few hosts or zones touches nothing.
    EnoughHosts,
    /// A host is registered once its container runs.
    RegisterRunning,
    /// No job meets another, follows one too soon, spins or crashes metad.
    SafeJobs,
    /// No restart or eviction that the operator causes or allows takes a majority.
    KeepMajority,
    /// No pod is stopped that would lose its data or could not return, nor any while data moves.
    KeepData,
    /// A metad starts with the catalogue, leaves after its clients, and never allows two leaders.
    OneMetad,
    /// A member gives up its volumes for an edit only if the new ones can be had, and one at a time.
    NewVolumeFirst,
    /// A backup begins on an idle cluster, and nothing moves or goes while it reads.
    HoldStill,
    /// A backup leaves no write blocked, and no checkpoint on a volume.
    CleanUp,
    /// With `auth`, no graphd is created while root has the default password.
    PasswordFirst,
    /// What is someone else's is left alone.
    OnlyOurs,
    /// Ready is never true for a generation that was not reached.
    HonestReady,
    /// The cluster reaches the spec, or status says what a person must do.
    Converges,
    /// A settled or paused cluster costs no write and no job.
    Quiet,
    /// The planner does not panic.
    NoPanic,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// What happened.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.rule, self.detail)
    }
}

pub(crate) type Verdict = Result<(), Violation>;

impl Rule {
    fn broken(self, detail: impl fmt::Display) -> Verdict {
        Err(Violation { rule: self, detail: detail.to_string() })
    }

    fn demands(self, holds: bool, otherwise: impl fmt::Display) -> Verdict {
        if holds { Ok(()) } else { self.broken(otherwise) }
    }
}

/// A window that Kubernetes or NebulaGraph leaves the operator no means to close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Excuse {
    /// metad put the only copy of a new partition on a claim that had been deleted.
    PartitionOnDeletedClaim,
    /// An evicted member served, though its pod was neither Ready nor labelled.
    NotReadyYet,
    /// An eviction came while another member was on a dead node that still looked alive.
    DeadNode,
    /// An eviction came after another member's container had restarted, and before the next pass.
    UnseenRestart,
    /// An eviction came after someone else's job had erased a copy, and before the next pass.
    UnseenErasure,
    /// An eviction came while a member outside Kubernetes was down or behind.
    ForeignHost,
}

/// How often harm was done in each such window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Excused([u64; 6]);

impl Excused {
    /// Every excuse, with its count.
    pub fn counts(self) -> impl Iterator<Item = (Excuse, u64)> {
        Excuse::iter().zip(self.0)
    }

    fn count(&mut self, excuse: Excuse) {
        self.0[excuse as usize] += 1;
    }
}

impl AddAssign for Excused {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}

/// What the rules need to know of the past.
#[derive(Default)]
pub(crate) struct History {
    /// The data jobs that the operator did not submit.
    pub foreign_jobs: BTreeSet<JobId>,
    /// The volumes that the story itself has destroyed, or whose claims it has deleted.
    given_up_volumes: BTreeSet<VolumeId>,
    /// The partitions whose last copies are or were on those, or were erased by someone else's job.
    given_up_partitions: BTreeSet<(SpaceId, PartId)>,
    pub excused: Excused,
    /// The partitions whose only copy metad put on a claim that was being deleted, with its volume.
    placed_on_deleted_claims: BTreeMap<(SpaceId, PartId), VolumeId>,
    /// Once metad is wiped: the volumes that hold data of the lost catalogue.
    orphaned_volumes: Option<BTreeSet<VolumeId>>,
    was_suspended: bool,
    /// The volumes on which a metad has served.
    metad_volumes: BTreeSet<VolumeId>,
    /// The newest patch version that each component was ever asked for.
    newest_patches: [u32; 3],
    /// When no write was blocked, or a Job was at work on that, or the operator could not act.
    blocks_excused_at: Duration,
    reached_generation: i64,
    incidents_judged: usize,
    dropped: BTreeSet<u32>,
    registered_again_at: BTreeMap<u32, Duration>,
}

impl History {
    pub(crate) fn note_edit(&mut self, spec: &Manifest) {
        self.was_suspended |= spec.suspend;
        for component in Component::ALL {
            let newest = &mut self.newest_patches[component as usize];
            *newest = spec.build(component).patch.max(*newest);
        }
    }

    pub(crate) fn note_wipe(&mut self, nebula: &Model) {
        let partitions = nebula.spaces().flat_map(|space| &space.partitions);
        let volumes = partitions.flat_map(|part| part.good_copies()).map(|c| c.volume.clone());
        self.orphaned_volumes.get_or_insert_default().extend(volumes);
    }
}

impl World {
    pub(crate) fn record(&mut self, verdict: Verdict) {
        if let (Err(violation), None) = (verdict, &self.violation) {
            self.note(|| format!("!! {violation}"));
            self.violation = Some(violation);
        }
    }
}
