//! Says what is risky about a spec that the operator carries out all the same.

use std::collections::BTreeSet;

use nebula_crds::{Component, format_bytes};

use super::planner::Planner;
use crate::{
    desired::flags,
    facts::Need,
    names::is_data_template,
    plan::{assess::versions::version, list::List, reason::Reason},
    render::logs::Rotation,
};

/// The release that changed how full-text indexes are stored.
const NEW_FULL_TEXT: [u32; 3] = [3, 6, 0];

pub(super) fn add(p: &mut Planner<'_>) {
    for component in Component::ALL {
        let temporary = p.staying_pods(component).filter(|(_, pod)| pod.temporary_data);
        p.report_pods(component, temporary.map(|(ordinal, _)| ordinal), Reason::TemporaryData);
        small_data_volumes(p, component);
        unknown_flags(p, component);
    }
    log_volumes(p);
    versions(p);
    version_change(p);
    if let Some(cause) =
        p.seen.extra.without_load.clone().filter(|_| p.desired.spec.is_load_aware())
    {
        p.report(Reason::PlacedWithoutLoad(cause));
    }
}

fn small_data_volumes(p: &mut Planner<'_>, component: Component) {
    let reserve = flags::reserved_bytes(&p.desired.spec, component);
    let claims = p.objects(component).claims.range(..p.wanted(component));
    let small = claims.flat_map(|(ordinal, claims)| claims.iter().map(move |it| (*ordinal, it)));
    let small = small.filter(|(_, (template, claim))| {
        is_data_template(template) && (1..=reserve).contains(&claim.capacity)
    });
    let claims: List =
        small.map(|(ordinal, (name, _))| p.desired.names.claim(name, component, ordinal)).collect();
    if !claims.0.is_empty() {
        p.report(Reason::VolumeTooSmall { claims, reserve: format_bytes(reserve) });
    }
}

/// A daemon skips a flag in its file that it does not have, and says nothing.
fn unknown_flags(p: &mut Planner<'_>, component: Component) {
    let mut names = flags::for_daemon(&p.desired.spec, component).into_iter();
    if names.any(|flag| !flags::is_outside_restart_hash(component, &flag))
        && let Some(extra) = p.read(Need::UnknownFlags)
        && !extra.unknown_flags[component].is_empty()
    {
        p.report(Reason::UnknownFlags {
            component,
            flags: List(extra.unknown_flags[component].clone()),
        });
    }
}

fn log_volumes(p: &mut Planner<'_>) {
    let spec = &p.desired.spec;
    let fills = |component: &Component| {
        let volume = spec.daemon(*component).log_volume_claim.as_ref().and_then(|it| it.bytes());
        volume.is_some_and(|volume| {
            Rotation::of(spec, *component).is_none_or(|rotation| rotation.bytes_kept() > volume)
        })
    };
    let components: List =
        Component::ALL.into_iter().filter(fills).map(|it| it.to_string()).collect();
    let remedy = match spec.log_rotate {
        None => "set spec.logRotate, or remove logVolumeClaim and read the containers' output",
        Some(_) => "lower spec.logRotate.size or rotate, or enlarge the volumes",
    };
    if !components.0.is_empty() {
        p.report(Reason::LogVolumeWillFill { components, remedy });
    }
}

fn versions(p: &mut Planner<'_>) {
    let pods = |component| p.desired.spec.pods(component);
    let moves = |component: &Component| ["latest", "nightly"].contains(&pods(*component).version());
    let unpinned: List =
        Component::ALL.into_iter().filter(moves).map(|it| it.to_string()).collect();
    let numbers: BTreeSet<_> =
        Component::ALL.into_iter().filter_map(|it| version(pods(it).version())).collect();
    let all = Component::ALL.map(|component| format!("{component} {}", pods(component).version()));
    if !unpinned.0.is_empty() {
        p.report(Reason::VersionNotPinned(unpinned));
    }
    if numbers.len() > 1 {
        p.report(Reason::VersionsDiffer(List(all.into())));
    }
}

fn version_change(p: &mut Planner<'_>) {
    let change = Component::ALL.into_iter().find_map(|component| {
        let to = p.desired.spec.pods(component).version();
        let running = p.objects(component).pods.values().filter(|pod| pod.has_run);
        let mut tags = running.map(|pod| pod.revision.version.as_str());
        let from = tags.find(|from| version(from).zip(version(to)).is_some_and(|(a, b)| a != b))?;
        Some((from, to))
    });
    if let Some((from, to)) = change {
        let is_old = |tag| version(tag) < Some(NEW_FULL_TEXT);
        let full_text = is_old(from) != is_old(to);
        p.report(Reason::VersionChanging { from: from.into(), to: to.into(), full_text });
    }
}
