//! Services, add-ons and labels.

use std::collections::BTreeMap;

use nebula_crds::Component;

use super::planner::Planner;
use crate::{
    facts::Object,
    kind::Kind,
    plan::rules::{
        action::{Action, ClaimRef, LabelChange, PodRef},
        only_ours,
    },
    render,
};

pub(super) fn write(p: &mut Planner<'_>) {
    let (desired, existing) = (p.desired, &p.seen.objects.others);
    for (key, hash) in &desired.objects {
        let live = existing.get(key);
        let dormant = live
            .and_then(|live| live.dormant.as_ref())
            .is_some_and(|settings| *settings == render::dormant_settings(desired));
        let is_current = |live: &Object| match dormant {
            true => {
                live.applied
                    == render::fixed_objects(desired, true).get(key).map(render::applied_hash)
            }
            false => live.applied.as_ref() == Some(hash),
        };
        match live {
            Some(live)
                if live.terminating
                    || (is_current(live) && live.owner.as_ref() == Some(&desired.uid)) => {}
            // A pod cannot be edited.
            Some(live) if key.0 == Kind::Pod => {
                p.act(Action::DeleteObject { key: key.clone(), uid: live.uid.clone() })
            }
            // The console exits if it finds no graphd.
            None if key.0 == Kind::Pod
                && !p.objects(Component::Graphd).pods.values().any(|pod| pod.ready) => {}
            _ => p.act(Action::WriteObject { key: key.clone(), dormant }),
        }
    }
    // Budgets are not among the fixed objects, and have an operation of their own.
    let unwanted = existing.iter().filter(|(key, live)| {
        key.0 != Kind::PodDisruptionBudget
            && !live.terminating
            && !desired.objects.contains_key(key)
    });
    for (key, live) in unwanted {
        p.act_in_order(only_ours::delete_object(
            p.cluster,
            key.clone(),
            &live.uid,
            live.owner.as_ref(),
        ));
    }
}

/// Labels change on running pods and their claims, with no restart.
pub(super) fn relabel(p: &mut Planner<'_>, component: Component) {
    let objects = p.objects(component);
    let Some(workload) = &objects.workload else { return };
    let wanted = &p.desired.components[component].labels;
    let change = |applied: &BTreeMap<String, String>| {
        (applied != wanted).then(|| {
            // An adopted selector may hold user labels, and a pod that lost one would be orphaned.
            let keys = applied
                .keys()
                .chain(wanted.keys())
                .filter(|key| !workload.selector.contains_key(*key));
            let patch = keys.map(|key| (key.clone(), wanted.get(key).cloned())).collect();
            LabelChange { patch, applied: wanted.clone() }
        })
    };
    for (ordinal, pod) in p.staying_pods(component) {
        if let Some(change) = change(&pod.labels) {
            p.act(Action::RelabelPod { pod: PodRef::to(component, ordinal, pod), change });
        }
        for claim in objects.claims_of(ordinal).filter(|(_, claim)| !claim.terminating) {
            if let Some(change) = change(&claim.1.labels) {
                p.act(Action::RelabelClaim {
                    claim: ClaimRef::to(component, ordinal, claim),
                    change,
                });
            }
        }
    }
}
