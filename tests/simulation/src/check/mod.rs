//! Judges the operator by what is true in the models. It shares no logic with the planner.

mod causes;
mod data;
mod incidents;
mod majority;
mod progress;
mod reached;
mod safety;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::AddAssign,
    time::Duration,
};

use nebula_crds::Component;
use nebula_stand_in::{JobId, Model, PartId, SpaceId, VolumeId};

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

/// How often harm was done in a window that the operator leaves open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Excused {
    /// Partitions of a space that was created after a rebuild had deleted a claim, lost with it.
    pub partitions_of_new_spaces: u64,
    /// Evictions that took a majority, of a container that had not been labelled as caught up yet.
    pub evictions_before_the_label: u64,
    /// Evictions that took a majority because another member was down or empty, yet looked sound.
    pub evictions_beside_a_hidden_outage: u64,
}

impl AddAssign for Excused {
    fn add_assign(&mut self, other: Self) {
        self.partitions_of_new_spaces += other.partitions_of_new_spaces;
        self.evictions_before_the_label += other.evictions_before_the_label;
        self.evictions_beside_a_hidden_outage += other.evictions_beside_a_hidden_outage;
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
    /// The spaces that were created after a rebuild had deleted a claim, and before its pod was gone.
    pub spaces_on_doomed_volumes: BTreeSet<SpaceId>,
    /// Once metad is wiped: the volumes that hold data of the lost catalogue.
    orphaned_volumes: Option<BTreeSet<VolumeId>>,
    /// The newest patch version that each component was ever asked for.
    newest_patches: [u32; 3],
    reached_generation: i64,
    incidents_judged: usize,
    dropped: BTreeSet<u32>,
    registered_again_at: BTreeMap<u32, Duration>,
}

impl History {
    pub(crate) fn note_edit(&mut self, spec: &Manifest) {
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
