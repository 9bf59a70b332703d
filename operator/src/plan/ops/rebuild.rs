//! Rebuilds a metad or storaged on empty volumes, when it is lost or when a person asks.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{leaders, metads, planner::Planner};
use crate::plan::{
    assess::{Storage, lost::is_lost},
    blocked::{Blocked, RebuildStep},
    reason::Reason,
    rules::{action::Action, rebuild},
};

/// Returns whether a rebuild is under way or awaited.
pub(super) fn lost_members(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) -> bool {
    let metads = (0..p.wanted(Metad)).map(|ordinal| (ordinal, is_lost(p, Metad, ordinal)));
    let metads: Vec<_> = metads.collect();
    let Some(storage) = storage else {
        for (ordinal, _) in metads.into_iter().filter(|(_, lost)| *lost) {
            let remedy = "a metad is rebuilt only from a majority of the others, so bring the node \
                          back or follow the runbook";
            p.report(Reason::MemberLost { pod: p.desired.names.pod(Metad, ordinal), remedy });
        }
        return false;
    };
    let staying =
        storage.catalogue.ours().filter(|(_, host)| host.is_registered() && !p.is_leaving(host));
    let hosts = staying.map(|(it, host)| (it, !host.online && is_lost(p, Storaged, it))).collect();
    one_at_a_time(p, storage, Metad, metads) | one_at_a_time(p, storage, Storaged, hosts)
}

/// `members` has each one's ordinal, and whether it is lost.
fn one_at_a_time(
    p: &mut Planner<'_>,
    storage: &Storage<'_>,
    component: Component,
    members: Vec<(u32, bool)>,
) -> bool {
    let (mut is_rebuilding, mut first) = (false, None);
    for (ordinal, lost) in members {
        let requested =
            p.pod(component, ordinal).is_some_and(|pod| pod.rebuild_requested && !pod.terminating);
        if !requested && !lost {
            continue;
        }
        let (member, pod) = ((component, ordinal), p.desired.names.pod(component, ordinal));
        let outcome = match (requested, &first) {
            (false, _) if p.desired.spec.enable_auto_failover != Some(true) => {
                let remedy = "bring it back, set spec.enableAutoFailover, or annotate the pod nebula-graph.io/rebuild=true";
                p.report(Reason::MemberLost { pod, remedy });
                continue;
            }
            (false, _) if p.lasted(("lost", member)) < p.desired.spec.failover_period() => {
                Err(Blocked::NodeMayReturn)
            }
            (_, Some(first)) => Err(Blocked::EarlierRebuild(String::clone(first))),
            (_, None) => rebuild::member(p.cluster, &mut p.disruptions, storage, member, lost),
        };
        if let Err(
            why @ (Blocked::OnlyCopy(_) | Blocked::PeerBehind { .. } | Blocked::Refused(_)),
        ) = outcome
        {
            p.report(Reason::RebuildRefused { pod, why });
            continue;
        }
        // The next one must wait, or it would hand its leaders to this host again.
        let has_claims = p.objects(component).claims_of(ordinal).any(|(_, it)| !it.terminating);
        if (outcome.is_ok() && has_claims) || outcome == Err(Blocked::LeadersJustMoved) {
            first = Some(pod.clone());
        }
        let step = take(p, member, outcome);
        p.report(Reason::Rebuilding { pod, step });
        is_rebuilding = true;
    }
    is_rebuilding
}

/// Deletes a member's claims and pod if the rules allow it, or else works on what they wait for.
pub(super) fn take(
    p: &mut Planner<'_>,
    (component, ordinal): (Component, u32),
    outcome: Result<Vec<Action>, Blocked>,
) -> RebuildStep {
    match outcome {
        Ok(deletions) => {
            if component == Metad {
                metads::record(p, p.desired.metads);
            }
            p.act_in_order(deletions);
            RebuildStep::Deleting
        }
        Err(blocked) => {
            leaders::work_on(p, ordinal, &blocked);
            RebuildStep::Waits(blocked)
        }
    }
}
