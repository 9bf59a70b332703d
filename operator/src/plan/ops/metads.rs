//! Changes the number of metads, one step at a time.
//!
//! This only records each step. The StatefulSet, the restarts and the budgets then follow it, as
//! they would follow a spec.

use nebula_crds::{Component::Metad, MetadChange};

use super::planner::Planner;
use crate::{
    desired::MetadGroup,
    plan::{
        assess::Storage,
        blocked::{Blocked, MetadStep},
        reason::Reason,
        rules::{one_metad, seed},
    },
};

/// Returns whether a step is taken, so that no restart may be planned from the one before.
pub(super) fn change_count(p: &mut Planner<'_>, storage: Option<&Storage<'_>>) -> bool {
    let (group, goal) = (p.desired.metads, p.desired.spec.replicas(Metad));
    if group == MetadGroup::of(goal) && p.ledger.metads.is_none() {
        return false;
    }
    let outcome = match p.disruptions.stops_any(Metad) {
        true => Err(Blocked::OtherDisruption),
        false => {
            let old_claims = one_metad::delete_old_claims(p, storage);
            p.act_in_order(old_claims);
            let seeding = seed::next_action(p);
            p.act_in_order(seeding);
            one_metad::next_step(p, storage, goal)
        }
    };
    match outcome {
        Ok(next) if next == group => p.ledger.metads = None,
        Ok(next) => {
            record(p, next);
            p.report(Reason::ChangingMetads { goal, step: MetadStep::Next });
            return true;
        }
        Err(Blocked::Refused(why)) => p.report(Reason::MetadChangeRefused { goal, why }),
        Err(blocked) => p.report(Reason::ChangingMetads { goal, step: MetadStep::Waits(blocked) }),
    }
    false
}

/// The record stays until every member is found to have the catalogue.
pub(super) fn record(p: &mut Planner<'_>, group: MetadGroup) {
    let MetadGroup { members, listed, seeding, joining } = group;
    let (members, listed) = (members.cast_signed(), listed.cast_signed());
    let cluster_id = one_metad::cluster_id(p);
    p.ledger.metads = Some(MetadChange { members, listed, seeding, joining, cluster_id });
}
