//! Rebuilds a storaged on empty volumes, which it fills again from its peers.
//!
//! A member on an empty volume votes at once, and can help a stale peer outvote the one that has
//! the writes. So every other copy must be caught up first.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{Action, ClaimRef, Planner, PodRef, Reason, Why, movement::Storage, roll};
use crate::{
    facts::{Catalogue, Need, Pod, PodState, StorageHost},
    names::is_data_template,
};

pub(super) fn lost_members(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) {
    for ordinal in 0..p.wanted(Metad) {
        if is_lost(p, Metad, ordinal) {
            let remedy =
                "a metad is never rebuilt by itself, so bring the node back or follow the runbook";
            p.say(Reason::MemberLost { pod: p.desired.names.pod(Metad, ordinal), remedy });
        }
    }
    let Some(storage) = storage else { return };
    let mut busy = storage.moving.then(|| "data must stop moving first".to_owned());
    let staying =
        storage.catalogue.ours().filter(|(_, host)| host.is_registered() && !p.is_leaving(host));
    for (ordinal, host) in staying.collect::<Vec<_>>() {
        let requested =
            p.pod(Storaged, ordinal).is_some_and(|pod| pod.rebuild_requested && !pod.terminating);
        let lost = !host.online && is_lost(p, Storaged, ordinal);
        let outcome = match (requested, lost) {
            (false, false) => continue,
            (false, true) if p.desired.spec.enable_auto_failover != Some(true) => {
                let remedy = "bring it back, set spec.enableAutoFailover, or annotate the pod nebula-graph.io/rebuild=true";
                p.say(Reason::MemberLost { pod: host.name(), remedy });
                continue;
            }
            (false, true) if p.lasted(("lost", ordinal)) < p.desired.spec.failover_period() => {
                Ok("its node may yet return within spec.failoverPeriod".into())
            }
            _ => {
                busy.clone().map_or_else(|| rebuild(p, storage.catalogue, ordinal, host, lost), Ok)
            }
        };
        if p.plan.actions().any(|action| matches!(action, Action::DeleteClaim { claim } if (claim.component, claim.ordinal) == (Storaged, ordinal))) {
            busy = Some(format!("{} goes first", host.name()));
        }
        p.say(match outcome {
            Ok(step) => Reason::Rebuilding { pod: host.name(), step },
            Err(why) => Reason::RebuildRefused { pod: host.name(), why },
        });
    }
}

/// Whether a data volume is tied to one node that is gone or out of service. A crash loop, a bad
/// config, a node that is merely unreachable and a zone without nodes are none of those.
fn is_lost(p: &mut Planner<'_>, component: Component, ordinal: u32) -> bool {
    let pod = p.pod(component, ordinal);
    // A new pod may yet get a node, and asking about the volumes of each would cost a request.
    let awaits_scheduler = |pod: &Pod| pod.node.is_none() && pod.state == PodState::Starting;
    if component == Metad && pod.is_some_and(awaits_scheduler) {
        return false;
    }
    let has_good_node = pod.and_then(|pod| p.node_of(pod)).is_some_and(|node| !node.out_of_service);
    let data = p
        .objects(component)
        .claims_of(ordinal)
        .filter(|(template, claim)| is_data_template(template) && !claim.terminating);
    let volumes: Vec<_> = data.filter_map(|(_, claim)| claim.volume.as_ref()).collect();
    let Some(nodes) = p.seen.nodes.as_ref().filter(|_| !has_good_node && !volumes.is_empty())
    else {
        return false;
    };
    let Some(extra) = p.read(Need::Volumes) else { return false };
    volumes.into_iter().filter_map(|volume| extra.volumes.get(volume)?.as_ref()).any(|reach| {
        let rules = reach
            .node_selector_terms
            .iter()
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
        let names_a_node = rules.map(|rule| rule.key.to_lowercase()).any(|key| {
            key.ends_with("hostname")
                || key.ends_with("node")
                || key.ends_with("nodename")
                || key == "metadata.name"
        });
        names_a_node
            && nodes.values().filter(|node| node.matches(reach)).all(|node| node.out_of_service)
    })
}

fn rebuild(
    p: &mut Planner<'_>,
    catalogue: &Catalogue,
    ordinal: u32,
    host: &StorageHost,
    lost: bool,
) -> Result<String, String> {
    if let Some((space, _)) =
        catalogue.partitions_on(host).find(|(_, partition)| partition.hosts.len() == 1)
    {
        return Err(format!(
            "it has the only copy of data in space `{}`; bring its volume back",
            space.name
        ));
    }
    let reading = || Ok("checking its peers".into());
    let Some(extra) = p.read(Need::Raft) else { return reading() };
    for (space, partition) in catalogue.partitions_on(host) {
        let peers = partition
            .hosts
            .iter()
            .filter(|index| **index != host.index)
            .map(|index| catalogue.at(*index));
        if let Some(peer) = peers
            .into_iter()
            .find(|peer| !extra.raft.copy_caught_up(catalogue, peer, space, partition))
        {
            return Err(format!(
                "partition {} of space `{}` has no copy on {} that is known to be caught up",
                partition.id,
                space.name,
                peer.name(),
            ));
        }
    }
    // One at a time: a host that is behind and not lost may be the last one rebuilt.
    for other in extra.raft.hosts_behind(catalogue).into_iter().map(|index| catalogue.at(index)) {
        if other.ordinal.is_some_and(|other| other != ordinal && !is_lost(p, Storaged, other)) {
            return Ok(format!("{} must catch up first", other.name()));
        }
    }
    // For a live member it is a restart like any other.
    if !lost && let Err(wait) = roll::may_lose_storaged(p, catalogue, ordinal) {
        return Ok(wait);
    }
    // metad puts the partitions of a new space on this host for as long as it runs, and they go with
    // its volumes. So the pause for graphd's sake comes before the claims go, and not after.
    let serving = p.pod(Storaged, ordinal).filter(|pod| !lost && pod.daemon_is_up());
    if serving.is_some_and(|pod| p.lasted(("leads nothing", &pod.identity.uid)) < p.settle_time()) {
        return Ok("graphd must learn the new leaders first".into());
    }
    if lost && p.read(Need::LiveNodes).is_none() {
        return reading();
    }
    let claims = p.objects(Storaged).claims_of(ordinal).filter(|(_, claim)| !claim.terminating);
    // If this is cut short, a lost member must still look lost, and that takes a data claim.
    let mut claims: Vec<_> = claims.collect();
    claims.sort_by_key(|(template, _)| is_data_template(template) == lost);
    let claims = claims
        .into_iter()
        .map(|claim| Action::DeleteClaim { claim: ClaimRef::to(Storaged, ordinal, claim) });
    // No kubelet is left to finish the deletion on a lost node.
    let grace_seconds = Some(if lost { 0 } else { 1 });
    let pod = p.pod(Storaged, ordinal).map(|pod| Action::DeletePod {
        pod: PodRef::to(Storaged, ordinal, pod),
        why: Why::NewClaims,
        grace_seconds,
    });
    p.act_in_order(claims.chain(pod));
    Ok("deleting its claims and its pod".into())
}
