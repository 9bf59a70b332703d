//! Registers storage hosts, and keeps the marks on their claims.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component::{self, Storaged};

use super::planner::Planner;
use crate::{
    facts::{Catalogue, Membership, Pod},
    plan::{
        assess::{
            Zoning,
            jobs::Jobs,
            zones::{actual_zone, recorded_zone},
        },
        reason::Reason,
        rules::{
            action::{Action, ClaimRef},
            register_running, safe_jobs,
        },
    },
};

/// Returns the ordinals of the hosts that are registered in this pass.
pub(super) fn register(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &Jobs<'_>,
    zoning: &Zoning,
) -> BTreeSet<u32> {
    let due = register_running::due(p, catalogue);
    p.report_pods(Storaged, due.iter().copied(), Reason::Registering);
    if due.is_empty() {
        return due;
    }
    let Ok(may_change) = safe_jobs::hosts_may_change(jobs).map_err(|wait| p.report(wait)) else {
        return BTreeSet::new();
    };

    let (mut zones, mut created) = (BTreeMap::new(), BTreeSet::new());
    for ordinal in due {
        let zone = match zoning.is_on().then(|| zone_to_join(p, catalogue, zoning, ordinal)) {
            Some(None) => continue,
            zone => zone.flatten(),
        };
        // Its first host creates a zone, and a second one beside it would be refused.
        let is_new = zone.is_some() && catalogue.hosts.iter().all(|host| host.zone != zone);
        if !is_new || created.insert(zone.clone()) {
            zones.insert(ordinal, zone);
        }
    }
    let registrations = register_running::register(p, catalogue, &may_change, zones);
    let registering = registrations.keys().copied().collect();
    for (ordinal, registration) in registrations {
        let marked = mark(p, Storaged, ordinal, Membership::Joined);
        p.act_in_order([registration].into_iter().chain(marked));
    }
    registering
}

/// The zone to register a host in: that of its real node.
fn zone_to_join(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    zoning: &Zoning,
    ordinal: u32,
) -> Option<String> {
    let holds_data = catalogue.host(ordinal).is_some_and(|host| host.copies > 0);
    let zone = p.pod(Storaged, ordinal).and_then(|pod| actual_zone(p, pod));
    let zone = zone.or_else(|| recorded_zone(p, Storaged, ordinal).filter(|_| holds_data));
    if zone.is_none() {
        p.report_pods(Storaged, [ordinal], Reason::ZoneUnknown);
    }
    zone.filter(|zone| holds_data || zoning.zones.contains(zone))
}

/// Marks a claim that a daemon has run on, so that it is never released as unused. A member's claim
/// gets the mark `joined` instead.
pub(super) fn mark_started(
    p: &mut Planner<'_>,
    component: Component,
    ordinal: u32,
    pod: &Pod,
    is_registering: bool,
) {
    let unmarked = p.objects(component).main_claim(ordinal).is_some_and(|(_, claim)| {
        claim.membership.is_none() && (component != Storaged || !p.is_inherited(claim))
    });
    if pod.has_run && unmarked && !is_registering && !p.is_member(component, ordinal) {
        let marked = mark(p, component, ordinal, Membership::Started);
        p.act_in_order(marked);
    }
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
        p.report_pods(Storaged, offline, |hosts| Reason::HostsOffline { hosts, overdue });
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
