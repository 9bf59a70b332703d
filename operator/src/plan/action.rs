//! The writes that a plan can ask for. Each carries all that is needed to make it.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component;
use nebula_meta_client::Host;

use crate::{
    facts::{Identity, Membership, ObjectKey},
    render::{ClaimTemplate, RunAs},
};

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Action {
    AddFinalizer,
    RemoveFinalizer,

    /// Creates or replaces a Service or an add-on.
    WriteObject {
        key: ObjectKey,
        dormant: bool,
    },
    /// Takes an object of the official operator as it is.
    AdoptObject {
        key: ObjectKey,
        dormant: bool,
    },
    DeleteObject {
        key: ObjectKey,
        uid: String,
    },
    WriteBudget {
        component: Component,
        min_available: u32,
    },
    /// Puts the current flag file under the keys in `write`, and removes those in `remove`.
    WriteFlagFiles {
        component: Component,
        write: Vec<String>,
        remove: Vec<String>,
        runtime_flags: BTreeSet<String>,
        run_as: RunAs,
    },
    WriteZoneMap {
        component: Component,
        entries: BTreeMap<String, String>,
    },

    CreateWorkload {
        component: Component,
        replicas: u32,
    },
    /// Fails if the StatefulSet has changed since `generation`.
    ScaleWorkload {
        component: Component,
        uid: String,
        generation: i64,
        replicas: u32,
    },
    /// Fails if the StatefulSet has changed since `generation`. It restarts no pod.
    WriteTemplate {
        component: Component,
        uid: String,
        generation: i64,
        change: TemplateChange,
    },
    ClearRestartOrdinal {
        component: Component,
        value: String,
    },
    DeleteWorkload {
        component: Component,
        uid: String,
    },

    /// Narrows a gated pod to `zones` and lets the scheduler have it.
    LiftGate {
        pod: PodRef,
        zones: Vec<String>,
    },
    /// Records whether the pod was made from the spec as it is now.
    AdoptPod {
        pod: PodRef,
        current: bool,
    },
    /// Records that a pod of an earlier operator has the spec's startup flags.
    RecordStartupFlags {
        pod: PodRef,
    },
    RequestRestart {
        pod: PodRef,
    },
    /// Labels the pod as caught up since that container start, or takes the label off.
    MarkCaughtUp {
        pod: PodRef,
        since: Option<i64>,
    },
    RelabelPod {
        pod: PodRef,
        change: LabelChange,
    },
    /// Fails if the pod has changed at all, for it may have started meanwhile.
    DeletePod {
        pod: PodRef,
        why: Why,
        grace_seconds: Option<u32>,
    },
    /// Disruption budgets may refuse it.
    EvictPod {
        pod: PodRef,
        why: Why,
    },

    CreateClaim {
        component: Component,
        ordinal: u32,
        template: ClaimTemplate,
    },
    MarkClaim {
        claim: ClaimRef,
        membership: Membership,
    },
    RelabelClaim {
        claim: ClaimRef,
        change: LabelChange,
    },
    GrowClaim {
        claim: ClaimRef,
        template: ClaimTemplate,
    },
    /// Fails if the claim has changed at all, for it may have been marked meanwhile.
    DeleteClaim {
        claim: ClaimRef,
    },

    RegisterHost {
        ordinal: u32,
        zone: Option<String>,
    },
    DropHost {
        ordinal: u32,
    },
    AddZoneToSpace {
        space: SpaceRef,
        zone: String,
    },
    /// Submits a data job that empties the hosts with those ordinals, and evens out the others.
    MoveData {
        space: SpaceRef,
        across_zones: bool,
        emptying: BTreeSet<u32>,
    },
    /// Submits a data job that can only fail, to learn whether an older one can still run.
    Probe {
        space: SpaceRef,
        across_zones: bool,
    },
    StopJob {
        space: SpaceRef,
        job: i32,
    },
    RecoverJob {
        space: SpaceRef,
        job: i32,
    },
    BalanceLeaders {
        space: SpaceRef,
    },
    /// Hands each partition, by space and id, to the storaged with that ordinal.
    HandOverLeaders {
        ordinal: u32,
        to: BTreeMap<(i32, i32), u32>,
    },
    SetFlags {
        pod: PodRef,
        values: BTreeMap<String, String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub component: Component,
    pub ordinal: u32,
    pub identity: Identity,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimRef {
    pub component: Component,
    pub ordinal: u32,
    pub template: String,
    pub identity: Identity,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SpaceRef {
    pub id: i32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TemplateChange {
    /// Writes the spec's template, and with `save` keeps the present one as the last good.
    Desired {
        save: bool,
    },
    BackToLastGood,
    ForgetLastGood,
}

/// The user's labels: each one to set or to remove, and all that then apply.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelChange {
    pub patch: BTreeMap<String, Option<String>>,
    pub applied: BTreeMap<String, String>,
}

/// Why a pod is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Why {
    #[strum(to_string = "its image or settings changed")]
    Changed,
    #[strum(to_string = "its placement changed")]
    Placement,
    #[strum(to_string = "a restart was requested")]
    Requested,
    #[strum(to_string = "its zone has no room")]
    ZoneFull,
    #[strum(to_string = "it needs new volume claims")]
    NewClaims,
    #[strum(to_string = "the new template fails")]
    BadTemplate,
    #[strum(to_string = "its job planner hangs")]
    PlannerSpin,
}

/// The host that a probe names. No space has it, so metad can make no plan.
pub fn probe_host() -> Host {
    Host::new("probe.nebula-operator.invalid", 1)
}

impl Action {
    /// Whether it may be taken only on facts that were read live in this pass.
    pub fn needs_live_facts(&self) -> bool {
        match self {
            // Claims that a cache has yet to show decide whether it may be made, and how large.
            Self::CreateWorkload { .. }
            | Self::DeleteWorkload { .. }
            | Self::ScaleWorkload { .. }
            | Self::DeletePod { .. }
            | Self::EvictPod { .. }
            | Self::DeleteClaim { .. }
            | Self::RegisterHost { .. }
            | Self::DropHost { .. }
            | Self::MoveData { .. }
            | Self::RecoverJob { .. }
            | Self::RemoveFinalizer => true,
            _ => false,
        }
    }
}
