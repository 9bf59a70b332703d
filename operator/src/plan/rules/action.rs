//! The writes that a plan can ask for. Each carries all that is needed to make it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use nebula_crds::{Component, DeclaredSpace};
use nebula_meta_client::proto::Role;

use super::permit::Permit;
use crate::{
    desired::{ClaimTemplate, RunAs},
    facts::{Claim, Identity, Membership, Pod, Space},
    kind::ObjectKey,
    plan::blocked::Why,
    render::DisruptionBudget,
};

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Action {
    AddFinalizer,
    RemoveFinalizer {
        permit: Permit,
    },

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
        budget: DisruptionBudget,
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
        permit: Permit,
    },
    /// Fails if the StatefulSet has changed since `generation`.
    ScaleWorkload {
        component: Component,
        uid: String,
        generation: i64,
        replicas: u32,
        permit: Permit,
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
        permit: Permit,
    },
    /// Deletes a StatefulSet and leaves its pods running. The next one takes them over.
    OrphanWorkload {
        component: Component,
        uid: String,
        permit: Permit,
    },

    /// Restricts a gated pod to `zones`, and removes its scheduling gate.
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
        permit: Permit,
    },
    /// Disruption budgets may refuse it.
    EvictPod {
        pod: PodRef,
        why: Why,
        permit: Permit,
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
    RecordAskedSize {
        claim: ClaimRef,
        bytes: u64,
    },
    /// Notes on a claim what its StatefulSet asked of it, before that StatefulSet goes.
    RecordClaimTemplate {
        claim: ClaimRef,
        template: ClaimTemplate,
    },
    /// Fails if the claim has changed at all, for it may have been marked meanwhile.
    DeleteClaim {
        claim: ClaimRef,
        permit: Permit,
    },

    /// Starts the Job that offers the first metad's files to whoever knows the UID of `claim`.
    SendCatalogue {
        claim: ClaimRef,
    },
    /// Starts the Job that fetches them from that address, and writes them to `claim`.
    ReceiveCatalogue {
        claim: ClaimRef,
        from: IpAddr,
        permit: Permit,
    },
    DeleteSeedJobs {
        permit: Permit,
    },

    RegisterHost {
        ordinal: u32,
        zone: Option<String>,
        permit: Permit,
    },
    DropHost {
        ordinal: u32,
        permit: Permit,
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
        permit: Permit,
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
        permit: Permit,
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

    CreateSpace {
        space: DeclaredSpace,
        permit: Permit,
    },
    /// Creates the Secret with a new password for root.
    GenerateRootSecret,
    DeleteRootSecret {
        uid: String,
        permit: Permit,
    },
    /// This and the next take the password that was read for the plan, so that no action holds one.
    CreateUser {
        user: String,
    },
    SetPassword {
        user: String,
    },
    DropUser {
        user: String,
        permit: Permit,
    },
    GrantRole {
        user: String,
        space: SpaceRef,
        role: Role,
    },
    RevokeRole {
        user: String,
        space: SpaceRef,
        role: Role,
    },
    EndSessions {
        user: String,
        ids: Vec<i64>,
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

impl PodRef {
    pub(crate) fn to(component: Component, ordinal: u32, pod: &Pod) -> Self {
        Self { component, ordinal, identity: pod.identity.clone() }
    }
}

impl ClaimRef {
    pub(crate) fn to(
        component: Component,
        ordinal: u32,
        (template, claim): (&String, &Claim),
    ) -> Self {
        Self { component, ordinal, template: template.clone(), identity: claim.identity.clone() }
    }
}

impl SpaceRef {
    pub(crate) fn to(space: &Space) -> Self {
        Self { id: space.id, name: space.name.clone() }
    }
}
