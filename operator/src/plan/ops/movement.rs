//! Brings hosts and data to the wanted count: registers, drains, drops and balances.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{Component::Storaged, Movement, SpaceDebt};

use super::{
    balance,
    data_job::DataJobs,
    job_upkeep::{self, JobUpkeep},
    planner::Planner,
    register, zones,
};
use crate::{
    facts::{Catalogue, Membership},
    plan::{
        assess::{Storage, Zoning, copies_to_move, jobs::Jobs},
        reason::Reason,
        rules::{
            NeededJob,
            action::Action,
            drain_first,
            enough_hosts::{self, EnoughHosts},
            safe_jobs::JobSlots,
        },
    },
};

/// What the other operations must know of this one.
pub(super) struct Moves<'a> {
    pub(super) storage: Storage<'a>,
    /// The hosts that are registered in this pass.
    pub(super) registering: BTreeSet<u32>,
    /// The data jobs to submit, once the disruption budgets refuse evictions.
    pub(super) submissions: Vec<Action>,
}

pub(super) fn plan_data_moves<'a>(
    p: &mut Planner<'a>,
    catalogue: &'a Catalogue,
    zoning: &Zoning,
) -> Moves<'a> {
    let jobs = Jobs::of(p, catalogue);
    let planner_hangs = job_upkeep::end_hung_planner(p, catalogue, &jobs);
    let registering = register::register(p, catalogue, &jobs, zoning);
    let adds_hosts = zones::join_spaces(p, catalogue, &jobs, zoning) || !registering.is_empty();

    let mut findings = Vec::new();
    let scale_in = enough_hosts::check(p, catalogue, &mut findings);
    findings.into_iter().for_each(|finding| p.report(finding));
    let scale_in = scale_in.map_err(|refusal| p.report(refusal)).ok();
    let dropping =
        scale_in.as_ref().map(|it| drop_empty_hosts(p, catalogue, &jobs, it)).unwrap_or_default();
    register::mark_members(p, catalogue, &dropping);

    let hosts_change = adds_hosts || planner_hangs || !dropping.is_empty();
    let mut data_jobs = DataJobs {
        catalogue,
        slots: JobSlots::of(p, &jobs, hosts_change),
        upkeep: JobUpkeep::default(),
        submissions: Vec::new(),
        recovering: BTreeSet::new(),
    };
    let auto_balance = p.desired.spec.storaged.enable_auto_balance == Some(true);
    let mut debts: BTreeMap<_, _> =
        p.ledger.spaces.drain(..).map(|debt| (debt.space, debt)).collect();
    let (mut drained, mut balanced) = (Movement::default(), Movement::default());
    for space_jobs in &jobs.spaces {
        let space = space_jobs.space;
        let mut debt = debts
            .remove(&space.id)
            .unwrap_or(SpaceDebt { space: space.id, ..SpaceDebt::default() });
        debt.balance = auto_balance && (debt.balance || adds_hosts);
        debt.emptied.retain(|ordinal| catalogue.is_registered(*ordinal));

        let to_move = copies_to_move(p, catalogue, space);
        let (needed, tally, left) = if to_move > 0 {
            (scale_in.as_ref().and_then(|it| it.drain_of(space)), &mut drained, to_move)
        } else {
            let needed = balance::needed_job(p, catalogue, space_jobs, &mut debt, hosts_change);
            let left = needed.as_ref().map_or(0, NeededJob::left);
            (needed, &mut balanced, left)
        };
        let unfinished = data_jobs.advance(p, space_jobs, needed, &mut debt);

        let left = i32::try_from(left).unwrap_or(i32::MAX);
        if debt.attempt.is_some() || left > 0 {
            debt.total = debt.total.max(left);
            tally.moved += debt.total - left;
            tally.left += left;
        }
        if unfinished || debt.balance || !debt.emptied.is_empty() {
            p.ledger.spaces.push(debt);
        }
    }
    let refused = scale_in.is_none();
    report_progress(p, catalogue, refused, drained, balanced);

    let DataJobs { mut upkeep, submissions, recovering, .. } = data_jobs;
    upkeep.clean_up(p, &jobs, &recovering);
    let moving = jobs.data_is_moving() || !submissions.is_empty();
    Moves { storage: Storage { catalogue, jobs, refused, moving }, registering, submissions }
}

/// Each host has a call of its own, and its claim's mark comes off just before it. Returns their ordinals.
fn drop_empty_hosts(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &Jobs<'_>,
    scale_in: &EnoughHosts,
) -> Vec<u32> {
    let emptied: Vec<_> =
        catalogue.ours().filter(|(_, host)| drain_first::is_emptied(p, host)).collect();
    p.report_pods(Storaged, emptied.iter().map(|(ordinal, _)| *ordinal), Reason::Unregistering);
    let mut dropping = Vec::new();
    for (ordinal, host) in emptied {
        if let Some(drop_host) = drain_first::drop_host(p, jobs, scale_in, host) {
            let unmarked = register::mark(p, Storaged, ordinal, Membership::Left);
            p.act_in_order(unmarked.into_iter().chain([drop_host]));
            dropping.push(ordinal);
        }
    }
    dropping
}

fn report_progress(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    refused: bool,
    drained: Movement,
    balanced: Movement,
) {
    // A space that is done counts toward the drain while others are not.
    let moved = drained.moved + balanced.moved;
    let count = |copies: i32| copies.unsigned_abs();
    if drained.left > 0 && !refused {
        let holders = catalogue.ours().filter(|(_, host)| p.is_leaving(host) && host.copies > 0);
        let holders: Vec<_> = holders.map(|(ordinal, _)| ordinal).collect();
        p.report_pods(Storaged, holders, |hosts| Reason::Draining {
            hosts,
            moved: count(moved),
            left: count(drained.left),
        });
        p.movement = Some(Movement { moved, left: drained.left });
    } else if balanced.left > 0 {
        p.report(Reason::Balancing { moved: count(moved), left: count(balanced.left) });
        p.movement = Some(Movement { moved, left: balanced.left });
    }
}
