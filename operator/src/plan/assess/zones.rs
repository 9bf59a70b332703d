//! Which zones are in force, and which zone each pod belongs in.

use std::collections::{BTreeMap, BTreeSet};

use nebula_crds::Component::{self, Storaged};

use super::cluster::Cluster;
use crate::{
    facts::{Catalogue, Need, Pod},
    names::label,
    plan::{list::List, reason::Reason},
};

/// The zones in force. They are the spec's, unless the registered hosts contradict it.
pub(crate) struct Zoning {
    pub(crate) zones: Vec<String>,
    /// The ways in which the hosts contradict the spec.
    pub(crate) conflicts: Vec<Reason>,
}

impl Zoning {
    pub(crate) fn of(cluster: &Cluster<'_>) -> Self {
        let listed = &cluster.desired.zones;
        let hosts =
            || cluster.catalogue().into_iter().flat_map(Catalogue::ours).map(|(_, host)| host);
        let mut occupied: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (zone, host) in hosts().filter_map(|host| Some((host.named_zone()?, host))) {
            occupied.entry(zone).or_default().push(host.name());
        }
        if !listed.is_empty() && occupied.is_empty() && hosts().any(|host| host.own_zone) {
            return Self { zones: Vec::new(), conflicts: vec![Reason::ZoneModeChange("on")] };
        }
        if listed.is_empty() && !occupied.is_empty() {
            let zones = occupied.into_keys().map(str::to_owned).collect();
            return Self { zones, conflicts: vec![Reason::ZoneModeChange("off")] };
        }
        let unlisted = occupied.into_iter().filter(|(zone, _)| !listed.iter().any(|it| it == zone));
        let conflicts = unlisted
            .map(|(zone, hosts)| Reason::ZoneHasHosts { zone: zone.into(), hosts: List(hosts) });
        Self { zones: listed.clone(), conflicts: conflicts.collect() }
    }

    pub(crate) fn is_on(&self) -> bool {
        !self.zones.is_empty()
    }

    /// A template gains or loses its gate only when metad shows that the mode may change.
    pub(crate) fn allows_template(&self, cluster: &Cluster<'_>, component: Component) -> bool {
        let workload = cluster
            .objects(component)
            .workload
            .as_ref()
            .filter(|live| live.official_revision.is_none());
        let keeps_mode =
            workload.is_none_or(|live| live.gated == cluster.desired.is_zoned(component));
        let is_refused = self.conflicts.iter().any(|it| matches!(it, Reason::ZoneModeChange(_)));
        keeps_mode || (cluster.seen.meta.is_ok() && !is_refused)
    }
}

pub(crate) fn actual_zone(cluster: &Cluster<'_>, pod: &Pod) -> Option<String> {
    pod.node.as_ref()?;
    cluster.node_of(pod).and_then(|node| node.zone()).or(pod.zone.as_deref()).map(str::to_owned)
}

pub(crate) fn recorded_zone(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
) -> Option<String> {
    cluster
        .objects(component)
        .zone_map
        .as_ref()?
        .entries
        .get(&cluster.desired.names.pod(component, ordinal))
        .cloned()
}

pub(crate) fn registered_zone(
    cluster: &Cluster<'_>,
    component: Component,
    ordinal: u32,
) -> Option<String> {
    let host = cluster.catalogue().filter(|_| component == Storaged)?.host(ordinal)?;
    host.named_zone().map(str::to_owned)
}

/// The zone of each ordinal that has one: by metad, else by its pod, else by its volume.
pub(crate) fn known_zones(
    cluster: &Cluster<'_>,
    component: Component,
    zoning: &Zoning,
) -> Option<BTreeMap<u32, String>> {
    let objects = cluster.objects(component);
    let last =
        objects.pods.keys().next_back().map_or(0, |last| last + 1).max(cluster.wanted(component));
    let mut known = BTreeMap::new();
    for ordinal in 0..last {
        if let Some(zone) = registered_zone(cluster, component, ordinal) {
            known.insert(ordinal, zone);
            continue;
        }
        let pod = cluster.pod(component, ordinal).filter(|pod| !pod.terminating);
        let is_current = !cluster.stale[component].contains_key(&ordinal);
        let mut zone = pod.and_then(|pod| {
            actual_zone(cluster, pod).or_else(|| pod.zone.clone().filter(|_| is_current))
        });
        let volume = objects
            .claims_of(ordinal)
            .find_map(|(_, claim)| claim.volume.as_ref().filter(|_| !claim.terminating));
        if let Some(volume) = volume.filter(|_| zone.is_none()) {
            zone = volume_zone(cluster, volume)?
                .or_else(|| recorded_zone(cluster, component, ordinal));
        }
        known.extend(
            zone.filter(|zone| zoning.zones.contains(zone) && ordinal < cluster.wanted(component))
                .map(|zone| (ordinal, zone)),
        );
    }
    Some(known)
}

/// The one zone that a volume can be used in. The outer `None` means that it is still to be read.
fn volume_zone(cluster: &Cluster<'_>, volume: &str) -> Option<Option<String>> {
    let Some(Some(reach)) = cluster.read(Need::Volumes)?.volumes.get(volume) else {
        return Some(None);
    };
    let rules =
        reach.node_selector_terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
    let named = rules
        .filter(|rule| rule.key == label::ZONE && rule.operator == "In")
        .flat_map(|rule| rule.values.iter().flatten());
    let nodes = cluster
        .seen
        .nodes
        .iter()
        .flat_map(|nodes| nodes.values())
        .filter(|node| node.matches(reach));
    let zones: BTreeSet<_> =
        named.map(String::as_str).chain(nodes.filter_map(|node| node.zone())).collect();
    Some(zones.first().filter(|_| zones.len() == 1).map(|zone| (*zone).to_owned()))
}

/// Gives each ordinal without a zone the one with the fewest pods, in order.
pub(crate) fn assign_zones(
    zones: &[String],
    mut known: BTreeMap<u32, String>,
    replicas: u32,
) -> BTreeMap<u32, String> {
    // Pods appear in any order. Counting later ones would spread the earlier unevenly, so while the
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

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(zones: &str, known: &[(u32, &str)], replicas: u32) -> String {
        let zones: Vec<_> = zones.chars().map(String::from).collect();
        let known = known.iter().map(|(ordinal, zone)| (*ordinal, (*zone).to_owned())).collect();
        assign_zones(&zones, known, replicas).into_values().collect()
    }

    #[test]
    fn every_prefix_is_even_in_whatever_order_pods_appear() {
        assert_eq!(assigned("abc", &[], 7), "abcabca");
        assert_eq!(assigned("abc", &[(6, "a"), (9, "a")], 10), "abcabcabca");
    }

    #[test]
    fn an_added_zone_takes_whichever_ordinal_has_none() {
        assert_eq!(assigned("ab", &[(1, "a"), (2, "a")], 3), "baa");
        assert_eq!(assigned("ab", &[(0, "a"), (2, "a")], 3), "aba");
        assert_eq!(assigned("ab", &[(0, "a"), (1, "a")], 3), "aab");
    }
}
