//! Decides what to do next. It has no client and no clock: values go in and values come out.
//!
//! Progress is derived from the world each time, so the operator may die between any two writes.
//! Each module is one operation; a wait in one holds up only those that depend on it.

mod action;
mod adopt;
mod balance;
mod budgets;
mod claims;
mod deadlines;
mod drain;
mod flags;
mod guards;
mod jobs;
mod last_copy;
mod leaders;
mod lifecycle;
mod movement;
mod notices;
mod objects;
mod pending;
mod planner;
mod reason;
mod rebuild;
mod register;
mod returning;
mod roll;
mod scale;
mod spin;
mod stale;
mod submit;
mod template;
mod volumes;
mod zones;

use std::collections::BTreeMap;

pub use action::*;
use nebula_crds::{Component, Ledger, Movement};
use planner::Planner;
pub use reason::{List, Reason, Severity};
pub use returning::returning_pods;

use crate::{
    desired::{Desired, PerComponent},
    facts::{Need, Needs, Observed, Timers},
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Sequences of writes. A failure ends its own sequence and no other.
    pub steps: Vec<Vec<Action>>,
    pub reasons: Vec<Reason>,
    /// The waits among `reasons` that have passed their deadline, and so need a person.
    pub stalled: Vec<Reason>,
    /// Must be stored before any step is taken.
    pub ledger: Ledger,
    pub timers: Timers,
    /// Reads that were wanted. If any was not made, make it and plan again.
    pub needs: Needs,
    /// The pods that must restart, by ordinal.
    pub stale: PerComponent<BTreeMap<u32, Why>>,
    pub movement: Option<Movement>,
}

impl Plan {
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.steps.iter().flatten()
    }
}

pub fn plan(desired: &Desired, seen: &Observed) -> Plan {
    let mut p = Planner::new(desired, seen);
    if seen.lifecycle.deleting {
        lifecycle::delete(&mut p);
    } else if let Some(refusal) = guards::refusal(&p) {
        p.say(refusal);
        release_gated_pods(&mut p);
    } else if !adopt::take_over(&mut p) {
        operate(&mut p);
    }

    let holds =
        [adopt::awaits_consent(&p), (desired.spec.paused == Some(true)).then_some(Reason::Paused)];
    for hold in holds.into_iter().flatten() {
        p.plan.reasons.insert(0, hold);
        p.plan.steps.clear();
        p.plan.ledger = seen.status.ledger.clone();
    }
    if desired.spec.paused == Some(true) {
        release_gated_pods(&mut p);
    } else {
        deadlines::find_stalled(&mut p);
    }
    if desired.spec.paused == Some(true) && desired.stop_jobs && adopt::awaits_consent(&p).is_none()
    {
        lifecycle::stop_jobs(&mut p);
    }
    if !seen.extra.unsupported.is_empty() {
        p.say(Reason::Unsupported(seen.extra.unsupported.iter().cloned().collect()));
    }
    p.plan.reasons.extend(Reason::of_shards(&seen.status.shards));
    if p.plan.actions().any(Action::needs_live_facts) || turns_ready(&p) {
        p.plan.needs.insert(Need::Live);
    }
    p.plan
}

fn release_gated_pods(p: &mut Planner<'_>) {
    let releases = returning_pods(&p.desired.names.cluster, &p.seen.objects, &p.seen.status);
    for (pod, zone) in releases {
        p.act(Action::LiftGate { pod, zones: vec![zone] });
    }
}

/// Scripts go on when they see Ready, so a cache that lags must not be what says it.
fn turns_ready(p: &Planner<'_>) -> bool {
    let status = &p.seen.status;
    let was_ready = status.is("Ready") && status.observed_generation == p.seen.lifecycle.generation;
    let allows_ready = |reason: &Reason| {
        reason.severity() == Severity::Notice
            && !matches!(reason, Reason::Suspended | Reason::NotAdopted(_))
    };
    !was_ready && p.plan.reasons.iter().all(allows_ready)
}

fn operate(p: &mut Planner<'_>) {
    lifecycle::keep_finalizer(p);
    let suspended = p.desired.spec.suspend == Some(true) && lifecycle::suspend(p);
    objects::write(p);
    if suspended {
        return release_gated_pods(p);
    }

    let zoning = zones::Zoning::of(p);
    for component in Component::ALL {
        stale::find(p, component);
        pending::explain(p, component);
    }
    let storage =
        register::trusted_catalogue(p).map(|catalogue| movement::steer(p, catalogue, &zoning));
    for component in Component::ALL {
        let replicas = scale::replicas(p, component, storage.as_ref());
        template::write(p, component, replicas, &zoning);
        claims::delete_unused(p, component, storage.as_ref());
        stale::replace_idle(p, component);
        zones::place(p, component, &zoning);
        volumes::resize(p, component);
        objects::relabel(p, component);
        flags::set(p, component);
    }
    zones::review(p, &zoning);
    rebuild::lost_members(p, storage.as_ref());
    roll::restart_next(p, storage.as_ref());
    if let Some(storage) = &storage {
        leaders::balance(p, storage);
    }
    budgets::keep(p, storage.as_ref());
    objects::announce(p);
    notices::add(p);
}
