//! Deals pods over zones by scheduling gate, and keeps the zone maps.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::{
    Component::{self, Storaged},
    ZonePlacement,
};

use super::{Action, Planner, PodRef, Reason, SpaceRef, Why, jobs::Jobs, template};
use crate::{
    facts::{Catalogue, Kind, Need, Pod, PodState, StorageHost},
    names::label,
};

/// The zones in force. They are the spec's, unless the registered hosts contradict it.
pub(super) struct Zoning {
    zones: Vec<String>,
    mode_is_refused: bool,
}

impl Zoning {
    pub(super) fn of(p: &mut Planner<'_>) -> Self {
        let listed = &p.desired.zones;
        let hosts =
            || p.seen.meta.iter().flat_map(|catalogue| catalogue.ours()).map(|(_, host)| host);
        let mut occupied: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (zone, host) in hosts().filter_map(|host| Some((host.named_zone()?, host))) {
            occupied.entry(zone).or_default().push(host.name());
        }
        if !listed.is_empty() && occupied.is_empty() && hosts().any(|host| host.own_zone) {
            p.say(Reason::ZoneModeChange("on"));
            return Self { zones: Vec::new(), mode_is_refused: true };
        }
        if listed.is_empty() && !occupied.is_empty() {
            p.say(Reason::ZoneModeChange("off"));
            return Self {
                zones: occupied.into_keys().map(str::to_owned).collect(),
                mode_is_refused: true,
            };
        }
        for (zone, hosts) in
            occupied.into_iter().filter(|(zone, _)| !listed.iter().any(|listed| listed == zone))
        {
            p.say(Reason::ZoneHasHosts { zone: zone.into(), hosts: super::List(hosts) });
        }
        Self { zones: listed.clone(), mode_is_refused: false }
    }

    pub(super) fn is_on(&self) -> bool {
        !self.zones.is_empty()
    }

    /// A template gains or loses its gate only when metad shows that the mode may change.
    pub(super) fn allows_template(&self, p: &Planner<'_>, component: Component) -> bool {
        let workload =
            p.objects(component).workload.as_ref().filter(|live| live.official_revision.is_none());
        let keeps_mode = workload.is_none_or(|live| live.gated == p.desired.is_zoned(component));
        keeps_mode || (p.seen.meta.is_ok() && !self.mode_is_refused)
    }

    /// The zone to register a host in: that of its real node.
    pub(super) fn zone_to_join(
        &self,
        p: &mut Planner<'_>,
        catalogue: &Catalogue,
        ordinal: u32,
    ) -> Option<String> {
        let holds_data = catalogue.host(ordinal).is_some_and(|host| host.copies > 0);
        let zone = p.pod(Storaged, ordinal).and_then(|pod| actual_zone(p, pod));
        let zone = zone.or_else(|| recorded_zone(p, Storaged, ordinal).filter(|_| holds_data));
        if zone.is_none() {
            p.say_of(Storaged, [ordinal], Reason::ZoneUnknown);
        }
        zone.filter(|zone| holds_data || self.zones.contains(zone))
    }
}

fn actual_zone(p: &Planner<'_>, pod: &Pod) -> Option<String> {
    pod.node.as_ref()?;
    p.node_of(pod).and_then(|node| node.zone()).or(pod.zone.as_deref()).map(str::to_owned)
}

fn recorded_zone(p: &Planner<'_>, component: Component, ordinal: u32) -> Option<String> {
    p.objects(component)
        .zone_map
        .as_ref()?
        .entries
        .get(&p.desired.names.pod(component, ordinal))
        .cloned()
}

fn registered_zone(p: &Planner<'_>, component: Component, ordinal: u32) -> Option<String> {
    let host = p.catalogue().filter(|_| component == Storaged)?.host(ordinal)?;
    host.named_zone().map(str::to_owned)
}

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
            p.say(Reason::JoiningZone { zone: zone.clone(), space: space.name.clone() });
            if jobs.allow_membership_change(p) {
                p.act(Action::AddZoneToSpace { space: SpaceRef::to(space), zone });
                joins = true;
            }
        }
    }
    joins
}

pub(super) fn place(p: &mut Planner<'_>, component: Component, zoning: &Zoning) {
    if component == Component::Metad {
        return;
    }
    if component == Storaged {
        widen_crowded_out(p, zoning);
    }
    lift_gates(p, component, zoning);
    record(p, component, zoning);
}

/// A pod that was let into one zone cannot be widened, only replaced.
fn widen_crowded_out(p: &mut Planner<'_>, zoning: &Zoning) {
    let allowed = p.desired.spec.storaged.zone_placement == Some(ZonePlacement::Available)
        && zoning.zones.len() > 1;
    let mut any_zone = std::mem::take(&mut p.plan.ledger.any_zone);
    any_zone.retain(|ordinal| {
        allowed
            && *ordinal < p.wanted(Storaged)
            && p.catalogue().is_none_or(|c| !c.is_registered(*ordinal))
    });
    for (ordinal, pod) in p.staying_pods(Storaged).filter(|_| allowed) {
        let is_crowded_out = pod.zone.is_some() && matches!(pod.state, PodState::Unschedulable(_));
        if is_crowded_out && !p.is_member(Storaged, ordinal) && !p.stops(Storaged, ordinal) {
            any_zone.insert(ordinal);
            p.act(Action::DeletePod {
                pod: PodRef::to(Storaged, ordinal, pod),
                why: Why::ZoneFull,
                grace_seconds: None,
            });
        }
    }
    p.plan.ledger.any_zone = any_zone;
}

fn lift_gates(p: &mut Planner<'_>, component: Component, zoning: &Zoning) {
    let pods = p
        .objects(component)
        .pods
        .iter()
        .filter(|(_, pod)| pod.state == PodState::Gated && !pod.terminating);
    let mut gated: Vec<_> = pods.map(|(ordinal, pod)| (*ordinal, pod)).collect();
    // A leaving pod that holds data must run to be drained. One that is about to be replaced need not.
    let awaits_template = |ordinal: &u32| {
        p.plan.stale[component].contains_key(ordinal) && template::is_in_force(p, component)
    };
    gated.retain(|(ordinal, _)| {
        (*ordinal < p.wanted(component) || p.is_member(component, *ordinal))
            && !awaits_template(ordinal)
    });
    // Only metad knows where a host belongs, and no storaged starts without it anyway.
    if gated.is_empty() || (component == Storaged && p.seen.meta.is_err()) {
        return;
    }
    let Some(known) = known_zones(p, component, zoning) else { return };
    let dealt = deal(&zoning.zones, known, p.wanted(component));
    for (ordinal, pod) in gated {
        let zones = match dealt.get(&ordinal) {
            _ if component == Storaged && p.plan.ledger.any_zone.contains(&ordinal) => {
                zoning.zones.clone()
            }
            zone => zone.cloned().into_iter().collect(),
        };
        p.act(Action::LiftGate { pod: PodRef::to(component, ordinal, pod), zones });
    }
}

/// The zone of each ordinal that has one: by metad, else by its pod, else by its volume.
fn known_zones(
    p: &mut Planner<'_>,
    component: Component,
    zoning: &Zoning,
) -> Option<BTreeMap<u32, String>> {
    let objects = p.objects(component);
    let last = objects.pods.keys().next_back().map_or(0, |last| last + 1).max(p.wanted(component));
    let mut known = BTreeMap::new();
    for ordinal in 0..last {
        if let Some(zone) = registered_zone(p, component, ordinal) {
            known.insert(ordinal, zone);
            continue;
        }
        let pod = p.pod(component, ordinal).filter(|pod| !pod.terminating);
        let is_current = !p.plan.stale[component].contains_key(&ordinal);
        let mut zone = pod.and_then(|pod| {
            actual_zone(p, pod).or_else(|| pod.zone.clone().filter(|_| is_current))
        });
        let volume = objects
            .claims_of(ordinal)
            .find_map(|(_, claim)| claim.volume.as_ref().filter(|_| !claim.terminating));
        if let Some(volume) = volume.filter(|_| zone.is_none()) {
            zone = volume_zone(p, volume)?.or_else(|| recorded_zone(p, component, ordinal));
        }
        known.extend(
            zone.filter(|zone| zoning.zones.contains(zone) && ordinal < p.wanted(component))
                .map(|zone| (ordinal, zone)),
        );
    }
    Some(known)
}

/// The one zone that a volume can be used in. The outer `None` means that it is still to be read.
fn volume_zone(p: &mut Planner<'_>, volume: &str) -> Option<Option<String>> {
    let Some(Some(reach)) = p.read(Need::Volumes)?.volumes.get(volume) else { return Some(None) };
    let rules =
        reach.node_selector_terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
    let named = rules
        .filter(|rule| rule.key == label::ZONE && rule.operator == "In")
        .flat_map(|rule| rule.values.iter().flatten());
    let nodes =
        p.seen.nodes.iter().flat_map(|nodes| nodes.values()).filter(|node| node.matches(reach));
    let zones: BTreeSet<_> =
        named.map(String::as_str).chain(nodes.filter_map(|node| node.zone())).collect();
    Some(zones.first().filter(|_| zones.len() == 1).map(|zone| (*zone).to_owned()))
}

/// Gives each ordinal without a zone the one with the fewest pods, in order.
fn deal(
    zones: &[String],
    mut known: BTreeMap<u32, String>,
    replicas: u32,
) -> BTreeMap<u32, String> {
    // Pods appear in any order. Counting later ones would deal the earlier unevenly, so while the
    // pattern of an unchanged list holds, follow it: then every prefix is even, and any scale-in.
    let in_turn = |ordinal: u32| zones.get((ordinal as usize).checked_rem(zones.len())?);
    let pattern_holds = known.iter().all(|(ordinal, zone)| in_turn(*ordinal) == Some(zone));
    let count = |zone: &String| known.range(..replicas).filter(|(_, known)| *known == zone).count();
    let mut counts: Vec<_> = zones.iter().map(count).collect();
    for ordinal in 0..replicas {
        let fewest = (0..zones.len()).min_by_key(|index| counts[*index]);
        let Some(fewest) = fewest.filter(|_| !known.contains_key(&ordinal)) else { continue };
        let index = if pattern_holds { ordinal as usize % zones.len() } else { fewest };
        counts[index] += 1;
        known.insert(ordinal, zones[index].clone());
    }
    known
}

/// The map is a record, never the authority: whatever is lost or edited in it is written again.
fn record(p: &mut Planner<'_>, component: Component, zoning: &Zoning) {
    let (objects, names) = (p.objects(component), &p.desired.names);
    if p.seen.meta.is_err() && (objects.zone_map.is_some() || component == Storaged) {
        return;
    }
    if !zoning.is_on() {
        let ours =
            objects.zone_map.as_ref().filter(|map| map.owner.as_ref() == Some(&p.desired.uid));
        let key = (Kind::ConfigMap, names.zone_map(component));
        return p.act_in_order(ours.map(|map| Action::DeleteObject { key, uid: map.uid.clone() }));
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

/// Points out a spread that is worse than it looks.
pub(super) fn review(p: &mut Planner<'_>, zoning: &Zoning) {
    if p.seen.nodes.is_none() {
        p.say(Reason::FeaturesOff("nodes, so leaders do not leave cordoned nodes, lost members are not rebuilt, and running pods are not held to a new placement"));
    }
    let Some(catalogue) = p.catalogue() else { return };
    let hosts_in = |zone: &String| {
        catalogue.ours().filter(|(_, host)| host.named_zone() == Some(zone)).count()
    };
    let counts: Vec<_> = zoning.zones.iter().map(hosts_in).collect();
    if counts.iter().max().zip(counts.iter().min()).is_some_and(|(most, fewest)| *most > fewest + 1)
    {
        p.say(Reason::UnevenZones(
            zoning
                .zones
                .iter()
                .zip(counts)
                .map(|(zone, count)| format!("{count} in {zone}"))
                .collect(),
        ));
    }
    let node = |host: &StorageHost| p.pod_of(host)?.node.as_deref();
    let zone = |host: &StorageHost| p.node_of(p.pod_of(host)?)?.zone();
    let exposures = [exposure(catalogue, "node", node), exposure(catalogue, "zone", zone)];
    exposures.into_iter().flatten().for_each(|reason| p.say(reason));
}

fn exposure<'a>(
    catalogue: &Catalogue,
    unit: &'static str,
    place: impl Fn(&StorageHost) -> Option<&'a str>,
) -> Option<Reason> {
    let places: Vec<_> = catalogue.hosts.iter().map(place).collect();
    let replicated = catalogue
        .spaces
        .iter()
        .filter(|space| space.replica_factor > 1)
        .flat_map(|space| &space.partitions);
    let mut shared = replicated.filter_map(|partition| {
        let of_copies = || partition.hosts.iter().filter_map(|index| places[*index as usize]);
        of_copies().find(|place| {
            of_copies().filter(|other| other == place).count() * 2 > partition.hosts.len()
        })
    });
    let example = shared.next()?.to_owned();
    Some(Reason::MajorityExposed { partitions: shared.count() + 1, unit, example })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(zones: &str, known: &[(u32, &str)], replicas: u32) -> String {
        let zones: Vec<_> = zones.chars().map(String::from).collect();
        let known = known.iter().map(|(ordinal, zone)| (*ordinal, (*zone).to_owned())).collect();
        deal(&zones, known, replicas).into_values().collect()
    }

    #[test]
    fn every_prefix_is_even_in_whatever_order_pods_appear() {
        assert_eq!(dealt("abc", &[], 7), "abcabca");
        assert_eq!(dealt("abc", &[(6, "a"), (9, "a")], 10), "abcabcabca");
    }

    #[test]
    fn an_added_zone_takes_whichever_ordinal_has_none() {
        assert_eq!(dealt("ab", &[(1, "a"), (2, "a")], 3), "baa");
        assert_eq!(dealt("ab", &[(0, "a"), (2, "a")], 3), "aba");
        assert_eq!(dealt("ab", &[(0, "a"), (1, "a")], 3), "aab");
    }
}
