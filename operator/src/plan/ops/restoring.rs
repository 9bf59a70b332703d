//! Runs no more of a cluster than its restore allows.

use nebula_crds::Component::Metad;

use super::{objects, pending, planner::Planner, scale, template};
use crate::{
    desired::Restoring,
    plan::{assess::Zoning, reason::Reason, rules::same_catalogue},
};

pub(crate) fn start_metad(p: &mut Planner<'_>, stage: Restoring) {
    p.report(Reason::Restoring(stage));
    if stage == Restoring::Volumes {
        return;
    }
    if let Some(refusal) = same_catalogue::refusal(p) {
        return p.report(refusal);
    }
    objects::write(p);
    pending::explain(p, Metad);
    let (replicas, zoning) = (scale::replicas(p, Metad, None), Zoning::of(p));
    template::write(p, Metad, replicas, &zoning);
}
