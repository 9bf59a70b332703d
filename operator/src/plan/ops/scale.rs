//! How many replicas each StatefulSet may have now.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::planner::Planner;
use crate::plan::{
    assess::Storage,
    reason::Reason,
    rules::drain_first::{self, SafeCount},
};

pub(super) fn replicas(
    p: &mut Planner<'_>,
    component: Component,
    storage: Option<&Storage<'_>>,
) -> SafeCount {
    let (objects, wanted) = (p.objects(component), p.wanted(component));
    let current = drain_first::present_count(p, component);
    let leaving: BTreeSet<_> =
        objects.pods.range(wanted..).map(|(ordinal, _)| *ordinal).chain(wanted..current).collect();
    p.report_pods(component, leaving, Reason::PodsLeaving);
    // A pod that starts on a terminating claim loses it, and all that it has taken on, later.
    let blocked = (current..wanted).find(|ordinal| objects.loses_claims(*ordinal));
    if let Some(ordinal) = blocked {
        p.report(Reason::WaitingForClaims(p.desired.names.pod(component, ordinal)));
    }
    SafeCount::toward(p, component, storage, blocked.unwrap_or(wanted))
}
