//! Registers storage hosts, and keeps the marks on their claims.

use std::collections::BTreeSet;

use nebula_crds::Component::{self, Storaged};

use super::{Action, ClaimRef, Planner, Reason, jobs::Jobs, zones::Zoning};
use crate::facts::{Catalogue, Claim, Membership, Need, Pod};

/// SameCatalogue: a metad that lost its data looks like a new cluster, and a storaged that joins
/// it erases itself. So one claim that metad should know and does not casts doubt on all it says.
pub(super) fn trusted_catalogue<'a>(p: &mut Planner<'a>) -> Option<&'a Catalogue> {
    report_unreachable(p);
    let catalogue = p.catalogue()?;
    let objects = p.objects(Storaged);
    let may_hold_data = |ordinal: u32| {
        objects.main_claim(ordinal).is_some_and(|(_, claim)| {
            claim.membership == Some(Membership::Joined)
                || (is_inherited(p, claim) && ordinal < p.wanted(Storaged))
        })
    };
    let forgotten: Vec<_> = objects
        .claims
        .keys()
        .copied()
        .filter(|ordinal| may_hold_data(*ordinal) && !p.is_member(Storaged, *ordinal))
        .collect();
    if forgotten.is_empty() {
        return Some(catalogue);
    }
    // A cache may still show a mark that has come off.
    p.read(Need::Live);
    p.say_of(Storaged, forgotten, Reason::CatalogueMismatch);
    None
}

pub(super) fn report_unreachable(p: &mut Planner<'_>) {
    if let Err(error) = &p.seen.meta {
        let overdue = p.is_overdue("meta unreachable");
        p.say(Reason::MetaUnreachable { error: error.clone(), overdue });
    }
}

/// A volume from an earlier cluster of this name, of which we know nothing.
pub(super) fn is_inherited(p: &Planner<'_>, claim: &Claim) -> bool {
    claim.membership.is_none() && claim.volume.is_some() && claim.created < p.desired.created
}

/// Returns whether any host is registered in this pass.
pub(super) fn register(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &Jobs<'_>,
    zoning: &Zoning,
) -> bool {
    // RegisterRunning: a host that never starts breaks jobs, and none is ready before it is registered.
    let running = p.staying_pods(Storaged).filter(|(_, pod)| pod.running_since().is_some());
    let mut due: BTreeSet<_> =
        running.map(|(ordinal, _)| ordinal).filter(|o| !loses_claims(p, *o)).collect();
    // A move can land on a host after its drop. Only a registered host can be drained.
    due.extend(catalogue.ours().filter(|(_, host)| host.copies > 0).map(|(ordinal, _)| ordinal));
    due.retain(|ordinal| !catalogue.is_registered(*ordinal));
    p.say_of(Storaged, due.iter().copied(), Reason::Registering);
    if due.is_empty() || !jobs.allow_membership_change(p) {
        return false;
    }

    let (mut registers, mut founded) = (false, BTreeSet::new());
    for ordinal in due {
        let zone = match zoning.is_on() {
            false => None,
            true => match zoning.zone_to_join(p, catalogue, ordinal) {
                None => continue,
                zone => zone,
            },
        };
        // Its first host creates a zone, and a second one beside it would be refused.
        let is_new = zone.is_some() && catalogue.hosts.iter().all(|host| host.zone != zone);
        if is_new && !founded.insert(zone.clone()) {
            continue;
        }
        let marked = mark(p, Storaged, ordinal, Membership::Joined);
        p.act_in_order([Action::RegisterHost { ordinal, zone }].into_iter().chain(marked));
        registers = true;
    }
    registers
}

fn loses_claims(p: &Planner<'_>, ordinal: u32) -> bool {
    p.objects(Storaged).claims_of(ordinal).any(|(_, claim)| claim.terminating)
}

/// Marks the claim of every registered host but those about to be dropped.
pub(super) fn mark_members(p: &mut Planner<'_>, catalogue: &Catalogue, dropping: &[u32]) {
    let mut offline = Vec::new();
    for (ordinal, host) in
        catalogue.ours().filter(|(o, host)| host.is_registered() && !dropping.contains(o))
    {
        let marked = mark(p, Storaged, ordinal, Membership::Joined);
        p.act_in_order(marked);
        if !host.online && !p.is_leaving(host) {
            offline.push(ordinal);
        }
    }
    if !offline.is_empty() {
        let overdue =
            offline.iter().filter(|ordinal| p.is_overdue(("offline", **ordinal))).count() > 0;
        p.say_of(Storaged, offline, |hosts| Reason::HostsOffline { hosts, overdue });
    }
}

/// Marks a claim that a daemon has run on, so that it is never released as unused.
pub(super) fn mark_started(p: &mut Planner<'_>, component: Component, ordinal: u32, pod: &Pod) {
    let unmarked = p.objects(component).main_claim(ordinal).is_some_and(|(_, claim)| {
        claim.membership.is_none() && (component != Storaged || !is_inherited(p, claim))
    });
    let joins = || {
        p.is_member(component, ordinal)
            || p.plan.actions().any(|action| {
                component == Storaged
                    && matches!(action, Action::RegisterHost { ordinal: o, .. } if *o == ordinal)
            })
    };
    if pod.has_run && unmarked && !joins() {
        let marked = mark(p, component, ordinal, Membership::Started);
        p.act_in_order(marked);
    }
}

pub(super) fn mark(
    p: &Planner<'_>,
    component: Component,
    ordinal: u32,
    membership: Membership,
) -> Option<Action> {
    let claim = p
        .objects(component)
        .main_claim(ordinal)
        .filter(|(_, claim)| claim.membership != Some(membership))?;
    Some(Action::MarkClaim { claim: ClaimRef::to(component, ordinal, claim), membership })
}
