//! Writes a component's flag files and StatefulSet. None of this restarts a pod.
//!
//! A new template is on trial until a pod is ready on it. While the first pod tries, the
//! StatefulSet goes back to the last good template, so that a pod lost meanwhile returns on that.

use std::collections::BTreeSet;

use nebula_crds::Component;

use super::{planner::Planner, volumes};
use crate::{
    desired::flags,
    facts::{Need, Workload},
    names::{flag_file, flag_file_of},
    plan::{
        assess::{Zoning, templates, versions},
        reason::Reason,
        rules::{
            action::{Action, TemplateChange},
            drain_first::SafeCount,
            keep_data,
        },
    },
};

/// Returns whether the template is in force: whether new pods are made from the spec as it is now.
pub(super) fn write(
    p: &mut Planner<'_>,
    component: Component,
    replicas: SafeCount,
    zoning: &Zoning,
) -> bool {
    let refused = versions::refused_version(p, component);
    let may_write = refused.is_none() && zoning.allows_template(p, component);
    refused.into_iter().for_each(|refusal| p.report(refusal));

    let mut step: Vec<_> = flag_files(p, component).into_iter().collect();
    let mut rewrites = !step.is_empty();
    let workload = p.objects(component).workload.as_ref();
    match workload {
        None => step.extend(may_write.then(|| replicas.create(p, component))),
        Some(live) if live.terminating => {
            p.report(Reason::Applying([p.desired.names.workload(component)].into_iter().collect()))
        }
        // Claim templates cannot be edited, but a StatefulSet that never ran can be made again.
        Some(live)
            if may_write
                && live.claims != p.desired.components[component].claims
                && templates::never_ran(p, component) =>
        {
            step.extend(keep_data::delete_unused_workload(p, component));
        }
        // One write a pass, the template first, so that new pods start on it.
        Some(live) => match template_change(p, component, live).filter(|_| may_write) {
            Some(change) => {
                // A cache could show a step that is long past, whose list would allow two leaders.
                if !templates::lists_wanted_metads(p, component, live) {
                    p.read(Need::Live);
                }
                let (uid, generation) = (live.uid.clone(), live.generation);
                step.push(Action::WriteTemplate { component, uid, generation, change });
                rewrites = true;
            }
            None if replicas.get() != live.replicas && has_members_list(p, component, live) => {
                let added = live.replicas..replicas.get();
                step.extend(added.flat_map(|ordinal| volumes::ahead_of_pod(p, component, ordinal)));
                step.push(replicas.scale(p, component, live));
            }
            None => {}
        },
    }
    p.act_in_order(step);
    !rewrites
        && workload.is_some_and(|live| {
            templates::is_desired(p, component, live) && live.is_observed() && !live.terminating
        })
}

/// A metad must not start on a list from another step, as it would while the template is refused.
fn has_members_list(p: &Planner<'_>, component: Component, live: &Workload) -> bool {
    component != Component::Metad || templates::lists_wanted_metads(p, component, live)
}

fn template_change(
    p: &Planner<'_>,
    component: Component,
    live: &Workload,
) -> Option<TemplateChange> {
    let (hash, pods) = (&p.desired.components[component].restart_hash, &p.objects(component).pods);
    let last_good = live.last_good.as_ref().filter(|good| *good != hash);
    if let Some(good) = last_good.filter(|_| !templates::on_trial(p, component).is_empty()) {
        let is_back = live.revision.restart_hash == *good
            && templates::lists_wanted_metads(p, component, live);
        return (!is_back).then_some(TemplateChange::BackToLastGood);
    }
    if !templates::is_desired(p, component, live) {
        let present = &live.revision.restart_hash;
        let is_proven = pods.values().any(|pod| pod.ready && pod.revision.restart_hash == *present);
        return Some(TemplateChange::Desired {
            save: is_proven && present != hash && !present.is_empty(),
        });
    }
    let is_rolled = pods.values().all(|pod| pod.revision.restart_hash == *hash);
    (is_rolled && live.last_good.is_some()).then_some(TemplateChange::ForgetLastGood)
}

pub(super) fn flag_files(p: &Planner<'_>, component: Component) -> Option<Action> {
    let (objects, wanted) = (p.objects(component), &p.desired.components[component]);
    let live = objects.flag_files.as_ref();
    let templates = objects
        .workload
        .iter()
        .flat_map(|live| live.last_good.iter().chain([&live.revision.restart_hash]));
    let hashes = objects
        .pods
        .values()
        .map(|pod| &pod.revision.restart_hash)
        .chain(templates)
        .chain([&wanted.restart_hash]);
    let in_use: BTreeSet<_> = BTreeSet::from_iter(hashes)
        .into_iter()
        .map(|hash| flag_file_of(hash))
        .chain([flag_file(component)])
        .collect();

    // The official operator's pods read the plain key when their containers restart.
    let is_official = objects.pods.values().any(|pod| pod.official_revision.is_some())
        || objects.workload.as_ref().is_some_and(|live| live.official_revision.is_some());
    let mut write = vec![flag_file_of(&wanted.restart_hash)];
    write.extend((!is_official || live.is_none()).then(|| flag_file(component)));
    write.retain(|key| live.and_then(|live| live.files.get(key)) != Some(&wanted.flag_file_hash));
    let remove: Vec<_> = live
        .iter()
        .flat_map(|live| live.files.keys())
        .filter(|key| !in_use.contains(*key))
        .cloned()
        .collect();

    let set =
        p.desired.spec.config(component).0.keys().filter(|flag| flags::is_runtime(component, flag));
    let runtime_flags: BTreeSet<_> =
        set.chain(live.iter().flat_map(|live| &live.runtime_flags)).cloned().collect();
    let run_as = p.seen.run_as(&p.desired.settings, component);
    let is_current = live.is_some_and(|live| {
        live.runtime_flags == runtime_flags
            && live.run_as == run_as
            && live.layout == wanted.layout
            && live.owner.as_ref() == Some(&p.desired.uid)
    });
    (!is_current || !write.is_empty() || !remove.is_empty()).then_some(Action::WriteFlagFiles {
        component,
        write,
        remove,
        runtime_flags,
        run_as,
    })
}
