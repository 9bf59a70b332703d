//! What must go on while the cluster is paused or its spec is invalid.

use nebula_crds::{
    Component::{self, Graphd, Storaged},
    NebulaClusterStatus,
};
use nebula_operator::facts::PodState;

use super::{
    Rule::{Converges, HonestReady},
    Verdict,
};
use crate::world::World;

impl World {
    /// For the end of a pass that saw everything and made all its writes. `before` is the status
    /// that it found.
    pub(crate) fn judge_standstill(&self, before: &NebulaClusterStatus) -> Verdict {
        let spec = &self.resource.manifest;
        if spec.invalid {
            self.status_follows_the_pods()?;
        }
        if spec.invalid || spec.paused { self.known_hosts_may_return(before) } else { Ok(()) }
    }

    fn status_follows_the_pods(&self) -> Verdict {
        let ready = |component| {
            let pods = self.kubernetes.of(component).pods.values();
            pods.filter(|pod| pod.ready && !pod.terminating).count()
        };
        let status = &self.resource.status;
        HonestReady.demands(
            !status.is("Available") || ready(Graphd) > 0,
            "status says Available, and no graphd is ready",
        )?;
        Component::ALL.into_iter().try_for_each(|component| {
            let told = status.component(component).workload.as_ref().map(|it| it.ready_replicas);
            HonestReady.demands(
                told.is_none_or(|told| usize::try_from(told) == Ok(ready(component))),
                format_args!("status counts {told:?} ready {component}"),
            )
        })
    }

    fn known_hosts_may_return(&self, before: &NebulaClusterStatus) -> Verdict {
        let mut pods = self.kubernetes.of(Storaged).pods.iter();
        let gated = pods.find(|(ordinal, pod)| {
            let name = self.resource.desired.names.pod(Storaged, **ordinal);
            pod.state == PodState::Gated
                && before.storaged.hosts.iter().any(|host| host.name == name && host.zone.is_some())
        });
        gated.map_or(Ok(()), |(ordinal, _)| {
            Converges.broken(format_args!("storaged {ordinal} is left gated"))
        })
    }
}
