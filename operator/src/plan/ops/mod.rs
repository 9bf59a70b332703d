//! The operations. Each says what it wants next, asks the rules, and adds actions and reasons.
//!
//! A wait in one holds up only those that depend on it.

mod accounts;
pub(super) mod adopt;
pub(super) mod backup;
mod balance;
mod budgets;
pub(super) mod caught_up;
mod claims;
mod data_job;
pub(super) mod delete;
mod flags;
mod idle;
mod job_state;
pub(super) mod job_upkeep;
mod leaders;
mod metads;
mod movement;
mod notices;
mod objects;
mod passwords;
mod pending;
pub(super) mod planner;
mod rebuild;
mod register;
mod replace_volumes;
mod restart;
pub(super) mod restoring;
pub(super) mod returning;
mod scale;
mod spaces;
mod spread;
mod suspend;
mod template;
mod volumes;
mod zones;

use std::collections::BTreeSet;

use nebula_crds::Component;
use planner::Planner;

use super::{assess::Zoning, reason::Reason, rules::same_catalogue};
use crate::desired::PerComponent;

/// Returns whether the cluster is meant to run, and is not being adopted or suspended.
pub(super) fn operate(p: &mut Planner<'_>) -> bool {
    if adopt::take_over(p) {
        return false;
    }
    delete::keep_finalizer(p);
    let suspended = p.desired.spec.suspend == Some(true) && suspend::suspend(p);
    objects::write(p);
    if suspended {
        returning::release(p);
        caught_up::keep_labels(p);
        backup::keep_hold(p);
        return false;
    }

    let zoning = Zoning::of(p);
    zoning.conflicts.iter().for_each(|conflict| p.report(conflict.clone()));
    for component in Component::ALL {
        idle::note_requests(p, component);
        pending::explain(p, component);
    }
    let catalogue = same_catalogue::trusted_catalogue(p.cluster).map_err(|why| p.report(why)).ok();
    let moves = catalogue.map(|catalogue| movement::plan_data_moves(p, catalogue, &zoning));
    let storage = moves.as_ref().map(|moves| &moves.storage);

    let graphd_may_start = accounts::keep(p, catalogue);

    let template_in_force = PerComponent::from_fn(|component| {
        if component == Component::Graphd
            && !graphd_may_start
            && p.objects(component).workload.is_none()
        {
            p.report(Reason::WaitingForRootPassword);
            return false;
        }
        let registering = match &moves {
            Some(moves) if component == Component::Storaged => &moves.registering,
            _ => &BTreeSet::new(),
        };
        let replicas = scale::replicas(p, component, storage);
        let in_force = template::write(p, component, replicas, &zoning);
        claims::delete_unused(p, component, storage, registering);
        idle::replace_idle(p, component, in_force, registering);
        zones::place(p, component, &zoning, in_force);
        volumes::resize(p, component);
        objects::relabel(p, component);
        flags::set(p, component);
        in_force
    });
    spread::review(p, &zoning);
    let mut is_rebuilding = rebuild::lost_members(p, storage);
    let takes_a_step = metads::change_count(p, storage);
    if !takes_a_step {
        is_rebuilding |=
            replace_volumes::replace_next(p, storage, &template_in_force, is_rebuilding);
        restart::restart_next(p, storage, &template_in_force);
    }
    if let Some(storage) = storage {
        leaders::balance(p, storage, is_rebuilding);
        backup::stop_stalled_leader_jobs(p, storage);
    }
    budgets::keep(
        p,
        storage,
        moves.as_ref().map(|moves| moves.submissions.clone()).unwrap_or_default(),
    );
    let adds_space = catalogue.is_some_and(|it| spaces::create(p, it, is_rebuilding));
    backup::hold(p, storage, is_rebuilding || adds_space || takes_a_step);
    notices::add(p);
    true
}
