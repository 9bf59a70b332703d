//! Compares the versions that run with the one that the spec asks for.

use nebula_crds::Component;

use super::cluster::Cluster;
use crate::plan::reason::Reason;

/// A downgrade or a jump of major version, unless the user has allowed it.
pub(crate) fn refused_version(cluster: &Cluster<'_>, component: Component) -> Option<Reason> {
    let to = cluster.desired.spec.pods(component).version();
    let target = version(to).filter(|_| cluster.desired.allowed_version.as_deref() != Some(to))?;
    let running = |component| {
        let up = cluster.objects(component).pods.values().filter(|pod| pod.ready);
        up.map(|pod| pod.revision.version.as_str())
    };
    // With no pod up, as when suspended, status has the version that last ran.
    let recorded = cluster.seen.status.component(component).version.as_deref();
    let from = running(component).max_by_key(|tag| version(tag)).or(recorded)?;
    let current = version(from)?;
    let undoes_an_upgrade =
        Component::ALL.into_iter().any(|other| running(other).any(|tag| tag == to));
    let what = if target[0] != current[0] {
        "a change of major version"
    } else if target < current && !undoes_an_upgrade {
        "a downgrade"
    } else {
        return None;
    };
    Some(Reason::VersionRefused { component, from: from.into(), to: to.into(), what })
}

/// The numbers of a tag such as `v3.8.0` or `3.6.0-rc1`. Other tags are not judged.
pub(crate) fn version(tag: &str) -> Option<[u32; 3]> {
    let core = tag.strip_prefix('v').unwrap_or(tag).split(['-', '+', '_', '@']).next()?;
    let mut numbers = core.split('.').map(|number| number.parse().ok());
    let version = [numbers.next()??, numbers.next()??, numbers.next()??];
    numbers.next().is_none().then_some(version)
}
