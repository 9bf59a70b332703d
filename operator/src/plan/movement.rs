//! Steers hosts and data toward the wanted count: register, drain, drop, balance.
//!
//! Data leaves a host before metad forgets it, and metad forgets it before its pod goes.

use std::collections::BTreeMap;

use nebula_crds::{Component::Storaged, Movement, SpaceDebt};

use super::{
    Action, Planner, Reason, balance,
    drain::{self, Wish},
    jobs::{Jobs, SpaceJobs},
    register,
    submit::{self, Gate},
    zones::{self, Zoning},
};
use crate::facts::{Catalogue, Membership};

const DEFAULT_CONCURRENT_SPACES: usize = 10;

/// What the other operations may rely on, once metad is read and trusted.
pub(super) struct Storage<'a> {
    pub(super) catalogue: &'a Catalogue,
    jobs: Jobs<'a>,
    /// Whether the scale-in is refused, so that nothing may be touched.
    refused: bool,
    /// Whether data moves, or will by this plan.
    pub(super) moving: bool,
    /// The data jobs to submit, once the disruption budgets are shut.
    pub(super) submissions: Vec<Action>,
}

impl Storage<'_> {
    /// DrainFirst: whether a pod may be scaled away, or its claims deleted.
    pub(super) fn is_retired(&self, p: &Planner<'_>, ordinal: u32) -> bool {
        let membership =
            p.objects(Storaged).main_claim(ordinal).and_then(|(_, claim)| claim.membership);
        // A job that read the hosts just before our drop may still pick this one.
        let just_dropped = membership == Some(Membership::Left) && self.jobs.any_unplanned();
        let unused = self.catalogue.host(ordinal).is_none_or(|host| {
            !host.is_registered() && host.copies == 0 && !self.jobs.may_move_to(host)
        });
        unused && !just_dropped && !self.refused && ordinal >= p.wanted(Storaged)
    }
}

pub(super) fn steer<'a>(
    p: &mut Planner<'a>,
    catalogue: &'a Catalogue,
    zoning: &Zoning,
) -> Storage<'a> {
    let jobs = Jobs::survey(p, catalogue);
    let spinning = jobs.report_spin(p);

    let mut debts: BTreeMap<_, _> =
        p.plan.ledger.spaces.drain(..).map(|debt| (debt.space, debt)).collect();
    let registers = register::register(p, catalogue, &jobs, zoning);
    let joins = zones::join_spaces(p, catalogue, &jobs, zoning);
    let (mut drains, refusal) = plan_drains(p, catalogue, &debts);
    let refused = refusal.is_some();
    let dropping = match refusal {
        Some(refusal) => {
            p.say(refusal);
            drains.clear();
            Vec::new()
        }
        None => drop_empty_hosts(p, catalogue, &jobs),
    };
    register::mark_members(p, catalogue, &dropping);

    // A job's safety is judged on the hosts as they were read, so it never follows a change to them.
    let hosts_stand_still = !(registers || joins || spinning) && dropping.is_empty();
    let bound =
        p.desired.spec.storaged.max_concurrent_spaces.and_then(|bound| bound.try_into().ok());
    let busy = jobs.spaces.iter().filter(|jobs| jobs.data_is_moving()).count();
    let free = bound.unwrap_or(DEFAULT_CONCURRENT_SPACES).saturating_sub(busy);
    let mut gate =
        Gate { free_slots: if hosts_stand_still { free } else { 0 }, submissions: Vec::new() };

    let auto_balance = p.desired.spec.storaged.enable_auto_balance == Some(true);
    let (mut drained, mut balanced) = (Movement::default(), Movement::default());
    for space_jobs in &jobs.spaces {
        let space = space_jobs.space;
        let mut debt = debts
            .remove(&space.id)
            .unwrap_or(SpaceDebt { space: space.id, ..SpaceDebt::default() });
        debt.balance = auto_balance && (debt.balance || registers || joins);
        debt.emptied.retain(|ordinal| catalogue.is_registered(*ordinal));

        let to_move = drain::copies_to_move(p, catalogue, space);
        let (wish, tally, left) = if to_move > 0 {
            (drains.remove(&space.id), &mut drained, to_move)
        } else {
            let wish = balance_wish(p, catalogue, space_jobs, &mut debt, hosts_stand_still);
            let left = wish.as_ref().map_or(0, |wish| wish.left);
            (wish, &mut balanced, left)
        };
        let unfinished = submit::pursue(p, catalogue, space_jobs, wish, &mut debt, &mut gate);

        let left = i32::try_from(left).unwrap_or(i32::MAX);
        if debt.attempt.is_some() || left > 0 {
            debt.total = debt.total.max(left);
            tally.moved += debt.total - left;
            tally.left += left;
        }
        if unfinished || debt.balance || !debt.emptied.is_empty() {
            p.plan.ledger.spaces.push(debt);
        }
    }
    report_progress(p, catalogue, refused, drained, balanced);

    jobs.probe_stalled(p, &gate.submissions);
    let moving = jobs.data_is_moving() || !gate.submissions.is_empty();
    Storage { catalogue, jobs, refused, moving, submissions: gate.submissions }
}

/// The job for each space that leaving hosts have data of, and why the scale-in is refused, if it is.
fn plan_drains(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    debts: &BTreeMap<i32, SpaceDebt>,
) -> (BTreeMap<i32, Wish>, Option<Reason>) {
    let mut wishes = BTreeMap::new();
    if let Some(refusal) = drain::too_few_hosts(p, catalogue) {
        return (wishes, Some(refusal));
    }
    // A holder that is not registered cannot be named until it is.
    if catalogue.ours().any(|(_, host)| host.copies > 0 && !host.is_registered()) {
        return (wishes, None);
    }
    for space in &catalogue.spaces {
        if drain::copies_to_move(p, catalogue, space) > 0 {
            match drain::wish(p, catalogue, space) {
                Ok(wish) => drop(wishes.insert(space.id, wish)),
                Err(obstacle) => p.say(obstacle),
            }
        }
    }
    // Once data moves, sizes count it twice until the next compaction.
    let replicas = i64::from(p.wanted(Storaged));
    let mut attempts = debts.values().filter_map(|debt| debt.attempt.as_ref());
    let begun = attempts.any(|attempt| attempt.drains && i64::from(attempt.replicas) == replicas);
    let refusal = if wishes.is_empty() || begun {
        None
    } else {
        drain::too_little_room(p, catalogue, &wishes)
    };
    (wishes, refusal)
}

/// Each host has a call of its own, and its mark comes off just before it.
fn drop_empty_hosts(p: &mut Planner<'_>, catalogue: &Catalogue, jobs: &Jobs<'_>) -> Vec<u32> {
    let empty = catalogue
        .ours()
        .filter(|(_, host)| p.is_leaving(host) && host.is_registered() && host.copies == 0);
    let empty: Vec<_> = empty.map(|(ordinal, _)| ordinal).collect();
    p.say_of(Storaged, empty.iter().copied(), Reason::Unregistering);
    // DrainFirst: metad accepts the drop of a host that a move is heading for, and the data is lost.
    if jobs.data_is_moving() {
        return Vec::new();
    }
    for &ordinal in &empty {
        let unmarked = register::mark(p, Storaged, ordinal, Membership::Left);
        p.act_in_order(unmarked.into_iter().chain([Action::DropHost { ordinal }]));
    }
    empty
}

/// The balance that is owed in a space and may start. Settles the debt if there is nothing to gain.
fn balance_wish(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &SpaceJobs<'_>,
    debt: &mut SpaceDebt,
    hosts_stand_still: bool,
) -> Option<Wish> {
    let wanted = p.wanted(Storaged);
    if !debt.balance && debt.emptied.range(..wanted).next().is_none() {
        return None;
    }
    if let Some(obstacle) = balance::obstacle(p, catalogue) {
        p.say(obstacle);
        return None;
    }
    let finished = debt
        .attempt
        .as_ref()
        .filter(|attempt| !attempt.drains && submit::ended_well(jobs, attempt));
    match balance::wish(catalogue, jobs.space, finished) {
        Err(obstacle) => p.say(obstacle),
        Ok(None) if hosts_stand_still && !jobs.data_is_moving() => {
            debt.balance = false;
            debt.emptied.clear();
        }
        Ok(None) => p.say(Reason::BalanceWaits("the jobs and registrations under way".into())),
        Ok(wish) => return wish,
    }
    None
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
        p.say_of(Storaged, holders, |hosts| Reason::Draining {
            hosts,
            moved: count(moved),
            left: count(drained.left),
        });
        p.plan.movement = Some(Movement { moved, left: drained.left });
    } else if balanced.left > 0 {
        p.say(Reason::Balancing { moved: count(moved), left: count(balanced.left) });
        p.plan.movement = Some(Movement { moved, left: balanced.left });
    }
}
