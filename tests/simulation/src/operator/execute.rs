//! Applies an action to the two models, with the preconditions that the real writes carry.

use std::sync::Arc;

use nebula_crds::Component;
use nebula_operator::{
    desired::{Desired, flags},
    facts::{FlagFiles, Object, PodState, Revision, Workload, ZoneMap},
    kind::Kind,
    pass::Failure,
    plan::{Action, ClaimRef, PodRef, TemplateChange, probe_host},
    render::DisruptionBudget,
};
use nebula_stand_in::{Addr, CallError, ErrorCode, JobKind, Reply};

use crate::{
    kubernetes::{PodKey, Set, Template},
    manifest::{CLUSTER_UID, Manifest, storaged},
    world::World,
};

type Written = Result<(), Failure>;

fn require(holds: bool) -> Written {
    holds.then_some(()).ok_or(Failure::Outdated)
}

fn owner() -> Option<String> {
    Some(CLUSTER_UID.into())
}

impl World {
    pub(super) fn apply(&mut self, desired: &Desired, spec: &Manifest, action: &Action) -> Written {
        match action {
            Action::AddFinalizer | Action::RemoveFinalizer { .. } => {
                self.resource.has_finalizer = *action == Action::AddFinalizer;
                self.resource.version += 1;
            }
            Action::GenerateRootSecret | Action::DeleteRootSecret { .. } => {
                let creates = *action == Action::GenerateRootSecret;
                require(std::mem::replace(&mut self.secrets.has_root, creates) != creates)?;
            }
            Action::WriteObject { key, .. } => {
                self.write_object(key.clone(), desired.objects[key].clone());
            }
            Action::DeleteObject { key, uid } => {
                let others = &self.kubernetes.objects.others;
                require(others.get(key).is_some_and(|object| object.uid == *uid))?;
                self.kubernetes.edit_all().others.remove(key);
            }
            Action::WriteBudget { component, budget } => {
                let budgets = &mut self.kubernetes.budgets[*component];
                match *budget {
                    DisruptionBudget::Members { min_available } => {
                        budgets.min_available = Some(min_available);
                    }
                    DisruptionBudget::Unverified => budgets.keeps_unverified = true,
                }
                self.write_object(budget.key(&desired.names, *component), budget.stamp());
            }
            Action::WriteFlagFiles { component, write, remove, runtime_flags, .. } => {
                let contents = &mut self.kubernetes.flag_files[*component];
                contents.extend(write.iter().map(|key| (key.clone(), spec.verbosity)));
                contents.retain(|key, _| !remove.contains(key));
                let map = &mut self.kubernetes.edit(*component).flag_files;
                let map = map.get_or_insert(FlagFiles { owner: owner(), ..FlagFiles::default() });
                let digest = &desired.components[*component].flag_file_hash;
                map.files.extend(write.iter().map(|key| (key.clone(), digest.clone())));
                map.files.retain(|key, _| !remove.contains(key));
                map.runtime_flags.clone_from(runtime_flags);
                map.layout.clone_from(&desired.components[*component].layout);
            }
            Action::WriteZoneMap { component, entries } => {
                let map = ZoneMap { uid: String::new(), owner: owner(), entries: entries.clone() };
                self.kubernetes.edit(*component).zone_map = Some(map);
            }
            _ => return self.apply_to_workload(desired, spec, action),
        }
        Ok(())
    }

    fn write_object(&mut self, key: (Kind, String), applied: String) {
        let uid = key.1.clone();
        let object = Object { uid, owner: owner(), applied: Some(applied), ..Object::default() };
        self.kubernetes.edit_all().others.insert(key, object);
    }

    fn apply_to_workload(
        &mut self,
        desired: &Desired,
        spec: &Manifest,
        action: &Action,
    ) -> Written {
        match action {
            Action::CreateWorkload { component, replicas, .. } => {
                require(self.kubernetes.of(*component).workload.is_none())?;
                let workload = Workload {
                    uid: self.kubernetes.new_identity().uid,
                    owner: owner(),
                    generation: 1,
                    replicas: *replicas,
                    claims: desired.components[*component].claims.clone(),
                    thrift_port: Some(desired.spec.thrift_port(*component)),
                    data_path: flags::data_path(&desired.spec, *component),
                    ..Workload::default()
                };
                self.kubernetes.edit(*component).workload = Some(workload);
                let template = template(desired, spec, *component, None);
                self.set_templates(
                    desired,
                    *component,
                    Set { template, last_good: None, observed: None },
                );
            }
            Action::ScaleWorkload { component, uid, generation, replicas, .. } => {
                let workload = self.workload(*component, uid, Some(*generation))?;
                (workload.replicas, workload.generation) = (*replicas, generation + 1);
            }
            Action::WriteTemplate { component, uid, generation, change } => {
                let workload = self.workload(*component, uid, Some(*generation))?;
                workload.generation += i64::from(*change != TemplateChange::ForgetLastGood);
                let restart = workload.restart_timestamp.clone();
                let mut set = self.kubernetes.sets[*component].clone().ok_or(Failure::Outdated)?;
                match *change {
                    TemplateChange::Desired { save } => {
                        let new = template(desired, spec, *component, restart);
                        let old = std::mem::replace(&mut set.template, new);
                        set.last_good = save.then_some(old).or(set.last_good);
                    }
                    TemplateChange::BackToLastGood => {
                        set.template = set.last_good.clone().ok_or(Failure::Outdated)?;
                        Arc::make_mut(&mut set.template).revision.metads =
                            Some(desired.components[*component].metads);
                    }
                    TemplateChange::ForgetLastGood => set.last_good = None,
                }
                self.set_templates(desired, *component, set);
            }
            Action::ClearRestartOrdinal { component, value } => {
                let workload = self.kubernetes.edit(*component).workload.as_mut();
                let asked = workload.and_then(|w| w.restart_ordinal.take_if(|o| o == value));
                require(asked.is_some())?;
            }
            Action::DeleteWorkload { component, uid, .. } => {
                self.workload(*component, uid, None)?.terminating = true;
            }
            Action::OrphanWorkload { component, uid, .. } => {
                self.workload(*component, uid, None)?.terminating = true;
                self.kubernetes.orphaning.insert(*component);
            }
            _ if self.apply_to_seed_jobs(action) => {}
            _ => return self.apply_to_pod_or_claim(action),
        }
        Ok(())
    }

    fn workload(
        &mut self,
        component: Component,
        uid: &str,
        generation: Option<i64>,
    ) -> Result<&mut Workload, Failure> {
        let is_meant = |live: &Workload| {
            live.uid == uid && generation.is_none_or(|meant| meant == live.generation)
        };
        require(self.kubernetes.of(component).workload.as_ref().is_some_and(is_meant))?;
        self.kubernetes.edit(component).workload.as_mut().ok_or(Failure::Outdated)
    }

    fn set_templates(&mut self, desired: &Desired, component: Component, set: Set) {
        if let Some(workload) = &mut self.kubernetes.edit(component).workload {
            workload.meta_addresses = set
                .template
                .revision
                .metads
                .map(|it| desired.names.meta_addresses(&desired.spec, it));
            workload.revision = set.template.revision.clone();
            workload.template_hash.clone_from(&set.template.hash);
            workload.gated = set.template.gated;
            workload.last_good = set.last_good.as_ref().map(|t| t.revision.restart_hash.clone());
        }
        self.kubernetes.sets[component] = Some(set);
    }

    fn apply_to_pod_or_claim(&mut self, action: &Action) -> Written {
        match action {
            Action::LiftGate { pod, zones } => {
                let key = self.same_pod(pod, false)?;
                require(self.kubernetes.pod(key).is_some_and(|pod| pod.state == PodState::Gated))?;
                let zone = zones.first().filter(|_| zones.len() == 1).cloned();
                self.kubernetes.edit_pod(key, |p| (p.state, p.zone) = (PodState::Starting, zone));
                self.kubernetes.sandboxes.entry(key).and_modify(|pod| pod.zones = zones.clone());
            }
            Action::RequestRestart { pod } => {
                let key = self.same_pod(pod, false)?;
                self.kubernetes.edit_pod(key, |pod| pod.restart_requested = true);
            }
            Action::MarkCaughtUp { pod, since } => {
                let key = self.same_pod(pod, false)?;
                self.kubernetes.edit_pod(key, |pod| pod.caught_up = *since);
            }
            Action::DeletePod { pod, grace_seconds, .. } => {
                let key = self.same_pod(pod, true)?;
                self.kubernetes.delete_pod(key, *grace_seconds == Some(0), &mut self.nebula);
            }
            Action::EvictPod { pod, .. } => {
                let key = self.same_pod(pod, false)?;
                if !self.kubernetes.budget_allows_eviction(key) {
                    return Err(Failure::Transient(
                        "it would violate the disruption budget".into(),
                    ));
                }
                self.kubernetes.delete_pod(key, false, &mut self.nebula);
            }
            Action::SetFlags { pod, values } => {
                let key = (pod.component, pod.ordinal);
                let sandbox = self.kubernetes.sandboxes.get_mut(&key);
                let sandbox = sandbox.filter(|_| self.nebula.is_serving(storaged(pod.ordinal)));
                let sandbox = sandbox.ok_or(Failure::Transient("connection refused".into()))?;
                sandbox.verbosity = values["v"].parse().expect("a value from the spec");
            }
            Action::CreateClaim { component, ordinal, template } => {
                self.kubernetes.create_claim((*component, *ordinal), template);
            }
            Action::MarkClaim { claim, membership } => {
                let key = self.same_claim(claim, false)?;
                let membership = Some(*membership);
                self.kubernetes.edit_claim(key, &claim.template, |c| c.membership = membership);
            }
            Action::GrowClaim { claim, template } => {
                let key = self.same_claim(claim, false)?;
                if template.bytes
                    < self.kubernetes.of(key.0).claims[&key.1][&claim.template].capacity
                {
                    return Err(Failure::Refused("it cannot be less than status.capacity".into()));
                }
                self.kubernetes.edit_claim(key, &claim.template, |c| {
                    (c.requested, c.asked_size) = (template.bytes, template.bytes)
                });
            }
            Action::RecordAskedSize { claim, bytes } => {
                let key = self.same_claim(claim, false)?;
                self.kubernetes.edit_claim(key, &claim.template, |c| c.asked_size = *bytes);
            }
            Action::RecordClaimTemplate { claim, template } => {
                let (key, made_for) = (self.same_claim(claim, false)?, template.clone().into());
                self.kubernetes.edit_claim(key, &claim.template, |c| c.made_for = Some(made_for));
            }
            Action::DeleteClaim { claim, .. } => {
                let key = self.same_claim(claim, true)?;
                self.kubernetes.edit_claim(key, &claim.template, |claim| claim.terminating = true);
            }
            _ => return self.call_nebula(action).map_err(|e| Failure::Transient(e.to_string())),
        }
        Ok(())
    }

    fn same_pod(&self, pod: &PodRef, unchanged: bool) -> Result<PodKey, Failure> {
        let key = (pod.component, pod.ordinal);
        let live = &self.kubernetes.pod(key).ok_or(Failure::Outdated)?.identity;
        require(live.uid == pod.identity.uid && (!unchanged || *live == pod.identity))?;
        Ok(key)
    }

    fn same_claim(&self, claim: &ClaimRef, unchanged: bool) -> Result<PodKey, Failure> {
        let claims = self.kubernetes.of(claim.component).claims.get(&claim.ordinal);
        let live = claims.and_then(|claims| claims.get(&claim.template));
        let live = &live.ok_or(Failure::Outdated)?.identity;
        require(live.uid == claim.identity.uid && (!unchanged || *live == claim.identity))?;
        Ok((claim.component, claim.ordinal))
    }

    fn call_nebula(&mut self, action: &Action) -> Reply<()> {
        let metad = self.answering_metad().ok_or(CallError::Unreachable)?;
        let nebula = &mut self.nebula;
        let data_job = |across| if across { JobKind::ZoneBalance } else { JobKind::DataBalance };
        let (space, kind, parameters) = match action {
            Action::RegisterHost { ordinal, zone, .. } => {
                let hosts = [storaged(*ordinal).clone()];
                let Some(zone) = zone else { return nebula.add_hosts(metad, &hosts) };
                return match nebula.add_hosts_into_zone(metad, &hosts, zone, false) {
                    Err(CallError::Code(ErrorCode::ZoneNotFound)) => {
                        nebula.add_hosts_into_zone(metad, &hosts, zone, true)
                    }
                    reply => reply,
                };
            }
            Action::DropHost { ordinal, .. } => {
                return nebula.drop_hosts(metad, &[storaged(*ordinal).clone()]);
            }
            Action::AddZoneToSpace { space, zone } => {
                return nebula.alter_space(metad, &space.name, std::slice::from_ref(zone));
            }
            Action::StopJob { space, job } => return nebula.stop_job(metad, space.id, *job),
            Action::RecoverJob { space, job, .. } => {
                return nebula.recover_jobs(metad, space.id, &[*job]).map(drop);
            }
            Action::HandOverLeaders { ordinal, to } => {
                for (&(space, partition), &peer) in to {
                    nebula.trans_leader(storaged(*ordinal), space, partition, storaged(peer))?;
                }
                return Ok(());
            }
            Action::MoveData { space, across_zones, emptying, .. } => {
                let hosts = emptying.iter().map(|ordinal| storaged(*ordinal).job_para());
                (space, data_job(*across_zones), hosts.collect())
            }
            Action::Probe { space, across_zones } => {
                let nobody = Addr::new(probe_host().name, probe_host().port as u16);
                (space, data_job(*across_zones), vec![nobody.job_para()])
            }
            Action::BalanceLeaders { space } => (space, JobKind::LeaderBalance, Vec::new()),
            _ => return self.write_accounts(metad, action),
        };
        nebula.add_job(metad, space.id, kind, parameters).map(drop)
    }
}

fn template(
    desired: &Desired,
    spec: &Manifest,
    component: Component,
    workload_restart: Option<String>,
) -> Arc<Template> {
    let (wanted, build) = (&desired.components[component], spec.build(component));
    Arc::new(Template {
        revision: Revision {
            restart_hash: wanted.restart_hash.clone(),
            placement_hash: wanted.placement_hash.clone(),
            startup_flags: Some(wanted.startup_flags_hash.clone()),
            version: build.version(),
            metads: Some(wanted.metads),
            cluster_restart: desired.restart_timestamp.clone(),
            workload_restart,
        },
        hash: wanted.template_hash.clone(),
        gated: desired.is_zoned(component),
        narrow: spec.narrow && component == Component::Storaged,
        build,
    })
}
