//! Places pods in zones by lifting their scheduling gates, and keeps the zone maps.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{
    Component::{self, Storaged},
    ZonePlacement,
};

use super::planner::Planner;
use crate::{
    facts::{Catalogue, PodState},
    kind::Kind,
    plan::{
        assess::{
            Zoning,
            jobs::Jobs,
            zones::{actual_zone, assign_zones, known_zones, recorded_zone, registered_zone},
        },
        blocked::Why,
        reason::Reason,
        rules::{
            action::{Action, PodRef, SpaceRef},
            keep_data, only_ours, safe_jobs,
        },
    },
};

/// metad adds a new zone to no space by itself. Returns whether one is added in this pass.
pub(super) fn join_spaces(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    jobs: &Jobs<'_>,
    zoning: &Zoning,
) -> bool {
    let occupied = catalogue.ours().filter(|(_, host)| !p.is_leaving(host) || host.copies > 0);
    let occupied: BTreeSet<_> =
        occupied.filter_map(|(_, host)| host.named_zone()).filter(|_| zoning.is_on()).collect();
    let mut joins = false;
    for space in &catalogue.spaces {
        for zone in occupied
            .iter()
            .filter(|zone| !space.zones.contains(**zone))
            .map(|zone| (*zone).to_owned())
        {
            p.report(Reason::JoiningZone { zone: zone.clone(), space: space.name.clone() });
            if safe_jobs::hosts_may_change(jobs).map_err(|wait| p.report(wait)).is_ok() {
                p.act(Action::AddZoneToSpace { space: SpaceRef::to(space), zone });
                joins = true;
            }
        }
    }
    joins
}

pub(super) fn place(
    p: &mut Planner<'_>,
    component: Component,
    zoning: &Zoning,
    template_in_force: bool,
) {
    if component == Component::Metad {
        return;
    }
    if component == Storaged {
        reopen_full_zones(p, zoning);
    }
    lift_gates(p, component, zoning, template_in_force);
    record(p, component, zoning);
}

/// A pod that was let into one zone cannot be given more, so it is replaced by one that may use any.
fn reopen_full_zones(p: &mut Planner<'_>, zoning: &Zoning) {
    let allowed = p.desired.spec.storaged.zone_placement == Some(ZonePlacement::Available)
        && zoning.zones.len() > 1;
    let mut any_zone = std::mem::take(&mut p.ledger.any_zone);
    any_zone.retain(|ordinal| {
        allowed
            && *ordinal < p.wanted(Storaged)
            && p.catalogue().is_none_or(|c| !c.is_registered(*ordinal))
    });
    for (ordinal, pod) in p.staying_pods(Storaged).filter(|_| allowed) {
        let zone_is_full = pod.zone.is_some() && matches!(pod.state, PodState::Unschedulable(_));
        if zone_is_full
            && !p.is_member(Storaged, ordinal)
            && !p.disruptions.stops(Storaged, ordinal)
        {
            any_zone.insert(ordinal);
            let pod = PodRef::to(Storaged, ordinal, pod);
            let replace =
                keep_data::replace_unused_pod(p.cluster, &mut p.disruptions, pod, Why::ZoneFull);
            p.act_in_order(replace);
        }
    }
    p.ledger.any_zone = any_zone;
}

fn lift_gates(p: &mut Planner<'_>, component: Component, zoning: &Zoning, template_in_force: bool) {
    let pods = p
        .objects(component)
        .pods
        .iter()
        .filter(|(_, pod)| pod.state == PodState::Gated && !pod.terminating);
    let mut gated: Vec<_> = pods.map(|(ordinal, pod)| (*ordinal, pod)).collect();
    // A leaving pod that holds data must run to be drained. One that is about to be replaced need not.
    let awaits_template =
        |ordinal: &u32| p.stale[component].contains_key(ordinal) && template_in_force;
    gated.retain(|(ordinal, _)| {
        (*ordinal < p.wanted(component) || p.is_member(component, *ordinal))
            && !awaits_template(ordinal)
    });
    // Only metad knows where a host belongs, and no storaged starts without it anyway.
    if gated.is_empty() || (component == Storaged && p.seen.meta.is_err()) {
        return;
    }
    let Some(known) = known_zones(p, component, zoning) else { return };
    let assigned = assign_zones(&zoning.zones, known, p.wanted(component));
    for (ordinal, pod) in gated {
        let zones = match assigned.get(&ordinal) {
            _ if component == Storaged && p.ledger.any_zone.contains(&ordinal) => {
                zoning.zones.clone()
            }
            zone => zone.cloned().into_iter().collect(),
        };
        p.act(Action::LiftGate { pod: PodRef::to(component, ordinal, pod), zones });
    }
}

/// The map is a record, never the authority: whatever is lost or edited in it is written again.
fn record(p: &mut Planner<'_>, component: Component, zoning: &Zoning) {
    let (objects, names) = (p.objects(component), &p.desired.names);
    if p.seen.meta.is_err() && (objects.zone_map.is_some() || component == Storaged) {
        return;
    }
    if !zoning.is_on() {
        let (key, map) = ((Kind::ConfigMap, names.zone_map(component)), objects.zone_map.as_ref());
        let deletion =
            map.and_then(|map| only_ours::delete_object(p, key, &map.uid, map.owner.as_ref()));
        return p.act_in_order(deletion);
    }
    let hosts = p
        .catalogue()
        .filter(|_| component == Storaged)
        .into_iter()
        .flat_map(|catalogue| catalogue.ours());
    let ordinals: BTreeSet<_> = (0..p.wanted(component))
        .chain(objects.pods.keys().copied())
        .chain(hosts.map(|(o, _)| o))
        .collect();
    let zone = |ordinal: u32| {
        let exists = ordinal < p.wanted(component)
            || objects.pods.contains_key(&ordinal)
            || p.is_member(component, ordinal);
        registered_zone(p, component, ordinal)
            .or_else(|| actual_zone(p, p.pod(component, ordinal)?))
            .or_else(|| recorded_zone(p, component, ordinal).filter(|_| exists))
    };
    let mut entries: BTreeMap<_, _> =
        ordinals.into_iter().filter_map(|o| Some((names.pod(component, o), zone(o)?))).collect();
    // The official operator's scheduler expects this key.
    entries.insert(names.workload(component), String::new());
    if objects
        .zone_map
        .as_ref()
        .is_none_or(|map| map.entries != entries || map.owner.as_ref() != Some(&p.desired.uid))
    {
        p.act(Action::WriteZoneMap { component, entries });
    }
}
