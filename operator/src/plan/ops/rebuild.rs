//! Rebuilds a storaged on empty volumes, when it is lost or when a person asks.

use nebula_crds::Component::{Metad, Storaged};

use super::{leaders, planner::Planner};
use crate::plan::{
    assess::{Storage, lost::is_lost},
    blocked::{Blocked, RebuildStep},
    reason::Reason,
    rules::keep_majority,
};

/// Returns whether a rebuild is under way or awaited.
pub(super) fn lost_members(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) -> bool {
    for ordinal in 0..p.wanted(Metad) {
        if is_lost(p, Metad, ordinal) {
            let remedy =
                "a metad is never rebuilt by itself, so bring the node back or follow the runbook";
            p.report(Reason::MemberLost { pod: p.desired.names.pod(Metad, ordinal), remedy });
        }
    }
    let Some(storage) = storage else { return false };
    let (mut is_rebuilding, mut first) = (false, None);
    let staying =
        storage.catalogue.ours().filter(|(_, host)| host.is_registered() && !p.is_leaving(host));
    for (ordinal, host) in staying.collect::<Vec<_>>() {
        let requested =
            p.pod(Storaged, ordinal).is_some_and(|pod| pod.rebuild_requested && !pod.terminating);
        let lost = !host.online && is_lost(p, Storaged, ordinal);
        let outcome = match (requested, lost, &first) {
            (false, false, _) => continue,
            (false, true, _) if p.desired.spec.enable_auto_failover != Some(true) => {
                let remedy = "bring it back, set spec.enableAutoFailover, or annotate the pod nebula-graph.io/rebuild=true";
                p.report(Reason::MemberLost { pod: host.name(), remedy });
                continue;
            }
            (false, true, _) if p.lasted(("lost", ordinal)) < p.desired.spec.failover_period() => {
                Err(Blocked::NodeMayReturn)
            }
            (_, _, Some(first)) => Err(Blocked::EarlierRebuild(String::clone(first))),
            (_, _, None) => {
                keep_majority::rebuild(p.cluster, &mut p.disruptions, storage, ordinal, lost)
            }
        };
        let step = match outcome {
            Ok(deletions) => {
                let has_claims =
                    p.objects(Storaged).claims_of(ordinal).any(|(_, it)| !it.terminating);
                first = has_claims.then(|| host.name());
                p.act_in_order(deletions);
                RebuildStep::Deleting
            }
            Err(why @ (Blocked::OnlyCopy(_) | Blocked::PeerBehind { .. })) => {
                p.report(Reason::RebuildRefused { pod: host.name(), why });
                continue;
            }
            // The next one to rebuild must wait, or it would hand its leaders to this host again.
            Err(Blocked::LeadersJustMoved) => {
                first = Some(host.name());
                RebuildStep::Waits(Blocked::LeadersJustMoved)
            }
            Err(blocked) => {
                leaders::work_on(p, ordinal, &blocked);
                RebuildStep::Waits(blocked)
            }
        };
        p.report(Reason::Rebuilding { pod: host.name(), step });
        is_rebuilding = true;
    }
    is_rebuilding
}
