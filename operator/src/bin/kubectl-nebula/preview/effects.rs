//! What each of the planner's actions does to the facts, if it succeeds.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use nebula_crds::Component;
use nebula_operator::{
    desired::{Desired, RunAs},
    facts::{Claim, FlagFiles, Object, Pod, PodState, SeedJob, SeedJobs, Workload, ZoneMap},
    kind::Kind,
    plan::{Action, ClaimRef, PodRef, TemplateChange},
    render,
};

use super::projection::{Projection, new_claim};

fn rendered(desired: &Desired, component: Component, replicas: u32) -> Result<Workload> {
    let set: StatefulSet = serde_json::from_value(render::stateful_set(
        desired,
        component,
        replicas,
        RunAs::for_new_pods(&desired.settings),
    ))?;
    Ok(Workload::of(&set, component))
}

impl Projection<'_> {
    fn edit_pod(&mut self, pod: &PodRef, edit: impl FnOnce(&mut Pod)) {
        self.objects(pod.component).pods.get_mut(&pod.ordinal).map(Box::as_mut).map(edit);
    }

    fn edit_claim(&mut self, claim: &ClaimRef, edit: impl FnOnce(&mut Claim)) {
        let claims = self.objects(claim.component).claims.get_mut(&claim.ordinal);
        claims.and_then(|claims| claims.get_mut(&claim.template)).map(Box::as_mut).map(edit);
    }

    fn edit_workload(&mut self, component: Component, edit: impl FnOnce(&mut Workload)) {
        self.objects(component).workload.as_mut().map(edit);
    }

    fn set_seed_jobs(&mut self, sender: Option<SeedJob>, receiver: Option<SeedJob>) {
        self.seen.extra.seed_jobs = Some(Ok(SeedJobs { sender, receiver }));
    }

    /// Returns the partition copies that it moves.
    pub(super) fn take(&mut self, action: &Action) -> Result<u32> {
        let desired = &self.in_force.clone();
        let owner = Some(desired.uid.clone());
        let ours = |applied| Object { owner: owner.clone(), applied, ..Object::default() };
        let others = &mut Arc::make_mut(&mut self.seen.objects).others;
        match action {
            Action::AddFinalizer => self.seen.lifecycle.has_finalizer = true,
            Action::RemoveFinalizer { .. } => self.seen.lifecycle.has_finalizer = false,

            Action::WriteObject { key, dormant } | Action::AdoptObject { key, dormant } => {
                let applied =
                    render::fixed_objects(desired, *dormant).get(key).map(render::applied_hash);
                let dormant = dormant.then(|| render::dormant_settings(desired));
                others.insert(key.clone(), Object { dormant, ..ours(applied) });
            }
            Action::DeleteObject { key, .. } => {
                others.remove(key);
                for component in Component::ALL {
                    if *key == (Kind::ConfigMap, desired.names.zone_map(component)) {
                        self.objects(component).zone_map = None;
                    }
                }
            }
            Action::WriteBudget { component, budget } => {
                others.insert(budget.key(&desired.names, *component), ours(Some(budget.stamp())));
            }
            Action::WriteFlagFiles { component, write, remove, runtime_flags, run_as } => {
                let hash = &desired.components[*component].flag_file_hash;
                let live = self.objects(*component).flag_files.get_or_insert_default();
                live.files.extend(write.iter().map(|key| (key.clone(), hash.clone())));
                live.files.retain(|key, _| !remove.contains(key));
                *live = FlagFiles {
                    owner,
                    runtime_flags: runtime_flags.clone(),
                    run_as: *run_as,
                    layout: desired.components[*component].layout.clone(),
                    ..live.clone()
                };
            }
            Action::WriteZoneMap { component, entries } => {
                let map = ZoneMap { owner, entries: entries.clone(), ..ZoneMap::default() };
                self.objects(*component).zone_map = Some(map);
            }

            Action::CreateWorkload { component, replicas, .. } => {
                self.objects(*component).workload = Some(rendered(desired, *component, *replicas)?);
            }
            Action::ScaleWorkload { component, replicas, .. } => {
                self.edit_workload(*component, |live| live.replicas = *replicas);
            }
            Action::WriteTemplate { component, change, .. } => {
                let new = rendered(desired, *component, 0)?;
                self.edit_workload(*component, |live| change_template(live, new, *change));
            }
            Action::ClearRestartOrdinal { component, .. } => {
                self.edit_workload(*component, |live| live.restart_ordinal = None);
            }
            Action::DeleteWorkload { component, .. } => {
                self.edit_workload(*component, |live| live.terminating = true);
            }
            Action::OrphanWorkload { component, .. } => self.objects(*component).workload = None,

            Action::LiftGate { pod, zones } => {
                self.zones.insert((pod.component, pod.ordinal), zones.clone());
                self.edit_pod(pod, |pod| {
                    pod.state = PodState::Starting;
                    pod.zone = zones.first().filter(|_| zones.len() == 1).cloned();
                });
            }
            Action::AdoptPod { pod, current } => {
                let wanted = &desired.components[pod.component];
                let workload = self.objects(pod.component).workload.clone().unwrap_or_default();
                self.edit_pod(pod, |Pod { revision, node, .. }| {
                    revision.restart_hash =
                        if *current { wanted.restart_hash.clone() } else { "official".into() };
                    revision.startup_flags = Some(wanted.startup_flags_hash.clone());
                    if node.is_some() {
                        revision.placement_hash.clone_from(&wanted.placement_hash);
                    }
                    revision.cluster_restart.clone_from(&desired.restart_timestamp);
                    revision.workload_restart = workload.restart_timestamp;
                });
            }
            Action::RecordStartupFlags { pod } => {
                let hash = desired.components[pod.component].startup_flags_hash.clone();
                self.edit_pod(pod, |pod| pod.revision.startup_flags = Some(hash));
            }
            Action::RequestRestart { pod } => {
                self.edit_pod(pod, |pod| pod.restart_requested = true)
            }
            Action::MarkCaughtUp { pod, since } => self.edit_pod(pod, |pod| pod.caught_up = *since),
            Action::RelabelPod { pod, change } => {
                self.edit_pod(pod, |pod| pod.labels.clone_from(&change.applied));
            }
            Action::DeletePod { pod, .. } | Action::EvictPod { pod, .. } => {
                self.edit_pod(pod, |pod| pod.terminating = true);
            }

            Action::CreateClaim { component, ordinal, template } => {
                let claim = new_claim(template, self.seen.now);
                let claims = self.objects(*component).claims.entry(*ordinal).or_default();
                claims.insert(template.name.clone(), claim.into());
            }
            Action::MarkClaim { claim, membership } => {
                self.edit_claim(claim, |claim| claim.membership = Some(*membership));
            }
            Action::RelabelClaim { claim, change } => {
                self.edit_claim(claim, |claim| claim.labels.clone_from(&change.applied));
            }
            Action::GrowClaim { claim, template } => self.edit_claim(claim, |claim| {
                (claim.requested, claim.capacity) = (template.bytes, template.bytes);
            }),
            Action::RecordAskedSize { claim, bytes } => {
                self.edit_claim(claim, |it| it.asked_size = *bytes)
            }
            Action::RecordClaimTemplate { claim, template } => {
                self.edit_claim(claim, |claim| claim.made_for = Some(template.clone().into()));
            }
            Action::DeleteClaim { claim, .. } => {
                self.edit_claim(claim, |claim| claim.terminating = true)
            }

            Action::SendCatalogue { .. } => {
                self.set_seed_jobs(Some(SeedJob::Running([0; 4].into())), None)
            }
            Action::ReceiveCatalogue { .. } => self.set_seed_jobs(None, Some(SeedJob::Done)),
            Action::DeleteSeedJobs { .. } => self.set_seed_jobs(None, None),

            Action::RegisterHost { ordinal, zone, .. } => {
                self.coming.insert((Component::Storaged, *ordinal));
                self.placement().register(desired, *ordinal, zone.as_ref());
            }
            Action::DropHost { ordinal, .. } => self.placement().unregister(*ordinal),
            Action::AddZoneToSpace { space, zone } => self.placement().add_zone(space.id, zone),
            Action::MoveData { space, across_zones, emptying, .. } => {
                return Ok(self.placement().move_data(space.id, *across_zones, emptying));
            }
            Action::BalanceLeaders { .. } => self.layout().balance_leaders(),
            Action::SetFlags { pod, values } => {
                let flags = self.seen.extra.flags.entry((pod.component, pod.ordinal)).or_default();
                flags.extend(values.clone());
            }
            // Here every job ends at once, and a host that is asked leads nothing.
            Action::Probe { .. }
            | Action::StopJob { .. }
            | Action::RecoverJob { .. }
            | Action::HandOverLeaders { .. } => {}
            // A forecast has no accounts and declares no space.
            Action::CreateSpace { .. }
            | Action::GenerateRootSecret
            | Action::DeleteRootSecret { .. }
            | Action::CreateUser { .. }
            | Action::SetPassword { .. }
            | Action::DropUser { .. }
            | Action::GrantRole { .. }
            | Action::RevokeRole { .. }
            | Action::EndSessions { .. } => {}
        }
        Ok(0)
    }
}

fn change_template(live: &mut Workload, new: Workload, change: TemplateChange) {
    (live.revision.metads, live.meta_addresses) = (new.revision.metads, new.meta_addresses);
    match change {
        TemplateChange::Desired { save } => {
            if save {
                live.last_good = Some(live.revision.restart_hash.clone());
            }
            live.revision = new.revision;
            live.revision.workload_restart.clone_from(&live.restart_timestamp);
            (live.template_hash, live.gated, live.owner) =
                (new.template_hash, new.gated, new.owner);
            live.official_revision = None;
        }
        TemplateChange::BackToLastGood => {
            live.revision.restart_hash = live.last_good.clone().unwrap_or_default();
            live.template_hash.clear();
        }
        TemplateChange::ForgetLastGood => live.last_good = None,
    }
}
