//! Whether the world is as the spec asks.

use nebula_crds::Component::{self, Metad, Storaged};
use nebula_operator::facts::Membership;

use super::{Rule::HonestReady, Verdict};
use crate::{
    manifest::{ZONES, address, ordinal_of, storaged},
    world::{INHERITED, World},
};

/// The first difference that was found.
type Comparison = Result<(), String>;

fn same(holds: bool, otherwise: std::fmt::Arguments<'_>) -> Comparison {
    if holds { Ok(()) } else { Err(otherwise.to_string()) }
}

impl World {
    /// A generation stays reached whatever breaks later, for status lags behind that.
    pub(crate) fn note_if_reached(&mut self) {
        let generation = self.resource.generation;
        if self.history.reached_generation < generation && self.generation_is_live().is_ok() {
            self.history.reached_generation = generation;
        }
    }

    /// For the status that was just written.
    pub(crate) fn judge_status(&mut self) -> Verdict {
        if !self.is_at(crate::Moment::Ready) {
            return Ok(());
        }
        self.note_if_reached();
        if self.history.reached_generation == self.resource.generation {
            return Ok(());
        }
        let difference = self.generation_is_live();
        difference.or_else(|difference| HonestReady.broken(format_args!("Ready, yet {difference}")))
    }

    fn generation_is_live(&self) -> Comparison {
        let (spec, kubernetes) = (&self.resource.manifest, &self.kubernetes);
        same(!spec.invalid && !spec.other_data_path, format_args!("the spec cannot be met"))?;
        same(!spec.suspend, format_args!("the cluster is to be suspended"))?;
        for component in Component::ALL {
            let (objects, wanted) = (kubernetes.of(component), spec.wanted(component));
            let replicas = objects.workload.as_ref().map(|set| set.replicas);
            same(replicas == Some(wanted), format_args!("{component} has {replicas:?} replicas"))?;
            let pods = objects.pods.keys();
            same(pods.clone().copied().eq(0..wanted), format_args!("{component} has {pods:?}"))?;
            for (ordinal, pod) in &objects.pods {
                let sandbox = &kubernetes.sandboxes[&(component, *ordinal)];
                let is_current = sandbox.template.build == spec.build(component)
                    && (component != Storaged || sandbox.verbosity == spec.verbosity);
                let lists_all = sandbox.template.revision.metads == Some(spec.wanted(Metad));
                same(lists_all, format_args!("{component} {ordinal} has another list of metads"))?;
                same(is_current, format_args!("{component} {ordinal} has older settings"))?;
                same(pod.has_run, format_args!("{component} {ordinal} has never run"))?;
            }
        }
        let left = kubernetes.of(Metad).claims.range(spec.wanted(Metad)..).next();
        same(left.is_none(), format_args!("metad has the claims {left:?}"))?;
        let in_class = |(component, ordinal)| {
            kubernetes
                .of(component)
                .claims_of(ordinal)
                .all(|(_, it)| it.class.as_deref() == Some(spec.class))
        };
        let outside = self.members().find(|pod| spec.allow_replacement && !in_class(*pod));
        same(outside.is_none(), format_args!("{outside:?} is in another class"))?;
        for ordinal in 0..INHERITED {
            let (stays, claim) =
                (ordinal < spec.wanted(Storaged), kubernetes.data_claim((Storaged, ordinal)));
            let is_registered = self.nebula.is_registered(storaged(ordinal));
            same(is_registered == stays, format_args!("host {ordinal} is wrongly (un)registered"))?;
            let is_right = match stays {
                // Unless volumes may be replaced, a size that was lowered in a suspend is only a notice.
                true if self.history.was_suspended && !spec.allow_replacement => {
                    claim.is_some_and(|claim| {
                        claim.capacity == claim.requested.max(spec.gibibytes << 30)
                    })
                }
                true => claim.is_some_and(|claim| claim.capacity == spec.gibibytes << 30),
                false => spec.retain || !kubernetes.of(Storaged).claims.contains_key(&ordinal),
            };
            same(is_right, format_args!("storaged {ordinal} has the claim {claim:?}"))?;
        }
        Ok(())
    }

    /// All that a settled cluster must be, beyond having reached its generation.
    pub(super) fn is_at_spec(&self) -> Comparison {
        self.generation_is_live()?;
        let (spec, kubernetes) = (&self.resource.manifest, &self.kubernetes);
        for (&(component, ordinal), sandbox) in &kubernetes.sandboxes {
            let objects = kubernetes.of(component);
            let (pod, made_from) = (&objects.pods[&ordinal], &sandbox.template.revision);
            let serves = pod.ready && self.nebula.is_serving(address(component, ordinal));
            same(serves && !pod.terminating, format_args!("{component} {ordinal} is down"))?;
            let asked = objects.workload.as_ref().and_then(|set| set.restart_timestamp.as_ref());
            let is_restarted = !pod.restart_requested
                && !pod.rebuild_requested
                && objects.workload.as_ref().is_some_and(|set| set.restart_ordinal.is_none())
                && asked.is_none_or(|stamp| made_from.workload_restart.as_ref() == Some(stamp))
                && made_from.cluster_restart
                    == (spec.restarts > 0).then(|| spec.restarts.to_string());
            same(is_restarted, format_args!("{component} {ordinal} is still to restart"))?;
            let machine = sandbox.machine.map(|index| &kubernetes.machines[index]);
            let is_placed =
                component != Storaged || !spec.narrow || machine.is_some_and(|it| it.first_pool);
            same(is_placed, format_args!("{component} {ordinal} is outside its node pool"))?;
            let has_claims = objects.claims_of(ordinal).all(|(_, claim)| !claim.terminating);
            same(has_claims, format_args!("{component} {ordinal} runs on a terminating claim"))?;
        }
        for host in self.nebula.hosts() {
            let Some(ordinal) = ordinal_of(Storaged, host.addr) else { continue };
            let mark = kubernetes.data_claim((Storaged, ordinal)).and_then(|c| c.membership);
            same(mark == Some(Membership::Joined), format_args!("claim {ordinal} is {mark:?}"))?;
            let zone =
                kubernetes.machine_of((Storaged, ordinal)).map(|m| kubernetes.machines[m].zone);
            let is_in_zone = zone == Some(host.zone) && ZONES[..spec.zones].contains(&host.zone);
            same(spec.zones == 0 || is_in_zone, format_args!("host {ordinal} is in {zone:?}"))?;
            let lacking = self.nebula.spaces().find(|s| !s.zones.iter().any(|z| z == host.zone));
            same(lacking.is_none(), format_args!("a space lacks zone {}", host.zone))?;
        }
        for space in self.nebula.spaces() {
            let is_whole = space.partitions.iter().all(|part| {
                part.peers.iter().all(|peer| self.nebula.is_registered(peer))
                    && (self.nebula.live_copies(part) == space.replica_factor
                        // A loss is judged when it happens.
 || part.good_copies().is_empty())
            });
            same(is_whole, format_args!("`{}` lacks copies", space.name))?;
        }
        self.accounts_differ().map_or(Ok(()), Err)?;
        let status = &self.resource.status;
        same(status.ledger.spaces.is_empty(), format_args!("it still owes {:?}", status.ledger))
    }
}
