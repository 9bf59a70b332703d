//! Takes one action. It makes no choices, and each write names the object that was planned on.

use nebula_crds::Component::{self, Storaged};
use nebula_meta_client::proto::{JobRef, Sessions, UserRef};
use serde_json::{Value, json};

use super::{
    Halt, Session,
    api::{ApiError, collection},
    edits::{
        change_template, copy_entries, lift_gate, relabel, remove_entry, replace_content,
        unchanged_since,
    },
    execute_meta::grant,
};
use crate::{
    desired::Desired,
    facts::Observed,
    kind::{Kind, ObjectKey},
    names::{annotation, label, pod_name},
    pass::Failure,
    plan::{Action, ClaimRef, PodRef, probe_host},
    render,
};

pub(super) type Done = Result<(), Failure>;

impl Session {
    /// Narrows a gated pod to `zones`. It needs no spec, so it works while that is unusable too.
    pub async fn lift_gate(&self, pod: &PodRef, zones: &[String]) -> Done {
        if !(self.shared.may_write)() {
            return Err(Failure::Outdated);
        }
        let key = (Kind::Pod, pod_name(&self.key.1, pod.component, pod.ordinal));
        self.update(&key, &pod.identity.uid, None, |live| lift_gate(live, zones)).await
    }

    pub(super) async fn take(&self, desired: &Desired, seen: &Observed, action: &Action) -> Done {
        let names = &desired.names;
        let pod_key = |pod: &PodRef| (Kind::Pod, names.pod(pod.component, pod.ordinal));
        let claim_key = |c: &ClaimRef| {
            (Kind::PersistentVolumeClaim, names.claim(&c.template, c.component, c.ordinal))
        };
        let workload_key = |component: &Component| (Kind::StatefulSet, names.workload(*component));
        let other_uid =
            |key: &ObjectKey| seen.objects.others.get(key).map(|live| live.uid.as_str());
        let annotate =
            |key: &str, value: Value| json!({ "metadata": { "annotations": { key: value } } });
        let storaged = |ordinal: &u32| desired.host(Storaged, *ordinal);
        match action {
            Action::AddFinalizer | Action::RemoveFinalizer { .. } => {
                self.set_finalizer(*action == Action::AddFinalizer).await.map_err(|halt| match halt
                {
                    Halt::Api(error) => error.into(),
                    _ => Failure::Outdated,
                })
            }

            Action::WriteObject { key, dormant } => {
                let object = render::fixed_objects(desired, *dormant)
                    .remove(key)
                    .ok_or(Failure::Outdated)?;
                self.write(key, other_uid(key), object, replace_content).await
            }
            Action::AdoptObject { key, dormant } => {
                let object = render::fixed_objects(desired, *dormant)
                    .remove(key)
                    .ok_or(Failure::Outdated)?;
                let stamps =
                    json!({ "metadata": { "annotations": object["metadata"]["annotations"] } });
                self.merge(key, other_uid(key).unwrap_or_default(), stamps).await
            }
            Action::DeleteObject { key, uid } => {
                self.delete(key, json!({ "preconditions": { "uid": uid } })).await
            }
            Action::WriteBudget { component, budget } => {
                let (key, object) =
                    (budget.key(names, *component), budget.render(desired, *component));
                self.write(&key, other_uid(&key), object, replace_content).await
            }
            Action::WriteFlagFiles { component, write, remove, runtime_flags, run_as } => {
                let uid = seen.objects.components[*component]
                    .flag_files
                    .as_ref()
                    .map(|live| live.uid.as_str());
                let map = render::config_map(desired, *component, write, runtime_flags, *run_as);
                let edit = |live: &mut Value, map: &Value| {
                    copy_entries(&mut live["data"], &map["data"]);
                    remove.iter().for_each(|key| remove_entry(&mut live["data"], key));
                };
                self.write(&(Kind::ConfigMap, names.workload(*component)), uid, map, edit).await
            }
            Action::WriteZoneMap { component, entries } => {
                let uid = seen.objects.components[*component]
                    .zone_map
                    .as_ref()
                    .map(|live| live.uid.as_str());
                let map = render::zone_map(desired, *component, entries);
                self.write(
                    &(Kind::ConfigMap, names.zone_map(*component)),
                    uid,
                    map,
                    replace_content,
                )
                .await
            }

            Action::CreateWorkload { component, replicas, .. } => {
                self.create(
                    &workload_key(component),
                    &render::stateful_set(
                        desired,
                        *component,
                        *replicas,
                        seen.run_as(&desired.settings, *component),
                    ),
                )
                .await
            }
            Action::ScaleWorkload { component, uid, generation, replicas, .. } => {
                let edit = |live: &mut Value| live["spec"]["replicas"] = json!(replicas);
                self.update(&workload_key(component), uid, Some(*generation), edit).await
            }
            Action::WriteTemplate { component, uid, generation, change } => {
                let edit =
                    |live: &mut Value| change_template(desired, seen, *component, *change, live);
                self.update(&workload_key(component), uid, Some(*generation), edit).await
            }
            Action::ClearRestartOrdinal { component, value } => {
                let path = format!(
                    "/metadata/annotations/{}",
                    annotation::RESTART_ORDINAL.replace('/', "~1")
                );
                let patch = json!([{ "op": "test", "path": path, "value": value }, { "op": "remove", "path": path }]);
                let key = workload_key(component);
                let answer = self.shared.api.patch(&self.path(&key), &patch).await;
                self.cache_answer(
                    key.0,
                    answer.map_err(|error| ApiError {
                        code: if error.code == 422 { 409 } else { error.code },
                        ..error
                    })?,
                )
            }
            Action::DeleteWorkload { component, uid, .. } => {
                // In the foreground, so that it is not made again while its old pods are stopping.
                let options =
                    json!({ "preconditions": { "uid": uid }, "propagationPolicy": "Foreground" });
                self.delete(&workload_key(component), options).await
            }
            Action::OrphanWorkload { component, uid, .. } => {
                let options =
                    json!({ "preconditions": { "uid": uid }, "propagationPolicy": "Orphan" });
                self.delete(&workload_key(component), options).await
            }

            Action::LiftGate { pod, zones } => self.lift_gate(pod, zones).await,
            Action::AdoptPod { pod, current } => {
                let wanted = &desired.components[pod.component];
                let workload = seen.objects.components[pod.component].workload.as_ref();
                let stamps = json!({ "metadata": { "annotations": {
                    annotation::RESTART_HASH: if *current { wanted.restart_hash.as_str() } else { "official" },
                    annotation::STARTUP_FLAGS: wanted.startup_flags_hash,
                    // A pod that has no node may be waiting for the official scheduler, so it gets
                    // no placement hash and is replaced.
                    annotation::PLACEMENT_HASH: seen.objects.components[pod.component].pods.get(&pod.ordinal)
                        .and_then(|pod| pod.node.as_ref()).map(|_| &wanted.placement_hash),
                    annotation::CLUSTER_RESTART: desired.restart_timestamp,
                    annotation::RESTART_TIMESTAMP: workload.and_then(|live| live.restart_timestamp.as_ref()),
                }}});
                self.merge(&pod_key(pod), &pod.identity.uid, stamps).await
            }
            Action::RecordStartupFlags { pod } => {
                let hash = json!(desired.components[pod.component].startup_flags_hash);
                let stamp = annotate(annotation::STARTUP_FLAGS, hash);
                self.merge(&pod_key(pod), &pod.identity.uid, stamp).await
            }
            Action::RequestRestart { pod } => {
                self.merge(
                    &pod_key(pod),
                    &pod.identity.uid,
                    annotate(annotation::RESTART, json!("true")),
                )
                .await
            }
            Action::MarkCaughtUp { pod, since } => {
                let labels = json!({ "metadata": { "labels": { label::CAUGHT_UP: since.map(|since| since.to_string()) } } });
                self.merge(&pod_key(pod), &pod.identity.uid, labels).await
            }
            Action::RelabelPod { pod, change } => {
                self.merge(&pod_key(pod), &pod.identity.uid, relabel(change)).await
            }
            Action::DeletePod { pod, grace_seconds, .. } => {
                let options = json!({ "preconditions": unchanged_since(&pod.identity), "gracePeriodSeconds": grace_seconds });
                self.delete(&pod_key(pod), options).await
            }
            Action::EvictPod { pod, .. } => self.evict(&pod_key(pod), &pod.identity.uid).await,

            Action::CreateClaim { component, ordinal, template } => {
                let claim = render::claim(desired, *component, *ordinal, template);
                match self
                    .shared
                    .api
                    .post(&collection(Kind::PersistentVolumeClaim, &self.key.0), &claim)
                    .await
                {
                    // The claim exists already: a user or the StatefulSet's controller has made it.
                    Err(error) if error.code == 409 => Ok(()),
                    answer => self.cache_answer(Kind::PersistentVolumeClaim, answer?),
                }
            }
            Action::MarkClaim { claim, membership } => {
                self.merge(
                    &claim_key(claim),
                    &claim.identity.uid,
                    annotate(annotation::MEMBERSHIP, json!(membership.name())),
                )
                .await
            }
            Action::RelabelClaim { claim, change } => {
                self.merge(&claim_key(claim), &claim.identity.uid, relabel(change)).await
            }
            Action::GrowClaim { claim, template } => {
                let mut patch = annotate(annotation::ASKED_SIZE, json!(template.bytes.to_string()));
                patch["spec"]["resources"]["requests"]["storage"] = json!(template.quantity());
                self.merge(&claim_key(claim), &claim.identity.uid, patch).await
            }
            Action::RecordAskedSize { claim, bytes } => {
                let patch = annotate(annotation::ASKED_SIZE, json!(bytes.to_string()));
                self.merge(&claim_key(claim), &claim.identity.uid, patch).await
            }
            Action::RecordClaimTemplate { claim, template } => {
                let patch = annotate(annotation::MADE_FOR, json!(json!(template).to_string()));
                self.merge(&claim_key(claim), &claim.identity.uid, patch).await
            }
            Action::DeleteClaim { claim, .. } => {
                self.delete(
                    &claim_key(claim),
                    json!({ "preconditions": unchanged_since(&claim.identity) }),
                )
                .await
            }

            Action::SendCatalogue { claim } => self.start_seed_job(desired, claim, None).await,
            Action::ReceiveCatalogue { claim, from, .. } => {
                self.start_seed_job(desired, claim, Some(*from)).await
            }
            Action::DeleteSeedJobs { .. } => self.delete_seed_jobs(desired).await,

            Action::RegisterHost { ordinal, zone, .. } => {
                self.register(storaged(ordinal), zone.clone()).await
            }
            Action::DropHost { ordinal, .. } => {
                Ok(self.meta.drop_host(storaged(ordinal)).await.map(drop)?)
            }
            Action::AddZoneToSpace { space, zone } => self.add_zone(space, zone).await,
            Action::MoveData { space, across_zones, emptying, .. } => {
                self.move_data(space, *across_zones, emptying.iter().map(storaged).collect()).await
            }
            Action::Probe { space, across_zones } => {
                self.move_data(space, *across_zones, vec![probe_host()]).await
            }
            Action::StopJob { space, job } => {
                Ok(self.meta.stop_job(JobRef { space: space.id, job: *job }).await.map(drop)?)
            }
            Action::RecoverJob { space, job, .. } => {
                self.recover(JobRef { space: space.id, job: *job }).await
            }
            Action::BalanceLeaders { space } => self.balance_leaders(space).await,
            Action::HandOverLeaders { ordinal, to } => self.hand_over(desired, *ordinal, to).await,
            Action::SetFlags { pod, values } => self.set_flags(desired, seen, pod, values).await,

            Action::CreateSpace { space, .. } => self.create_space(space).await,
            Action::GenerateRootSecret => self.generate_root_secret(desired).await,
            Action::DeleteRootSecret { uid, .. } => self.delete_root_secret(desired, uid).await,
            Action::CreateUser { user } => {
                Ok(self.meta.create_user(self.credentials(desired, user)?).await.map(drop)?)
            }
            Action::SetPassword { user } => {
                Ok(self.meta.set_password(self.credentials(desired, user)?).await.map(drop)?)
            }
            Action::DropUser { user, .. } => {
                Ok(self.meta.drop_user(UserRef { user: user.clone() }).await.map(drop)?)
            }
            Action::GrantRole { user, space, role } => {
                Ok(self.meta.grant_role(grant(user, space, *role)).await.map(drop)?)
            }
            Action::RevokeRole { user, space, role } => {
                Ok(self.meta.revoke_role(grant(user, space, *role)).await.map(drop)?)
            }
            Action::EndSessions { ids, .. } => {
                Ok(self.meta.end_sessions(Sessions { ids: ids.clone() }).await.map(drop)?)
            }
        }
    }
}
