//! Takes one action. It makes no choices, and each write names the object that was planned on.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1 as core};
use nebula_crds::Component::{self, Storaged};
use nebula_meta_client::proto::JobRef;
use serde_json::{Value, json};

use super::{
    Halt, Session,
    api::{Answer, ApiError, collection},
    cache::Source,
    fold::{Metadata, Slot},
};
use crate::{
    desired::Desired,
    facts::{Identity, Kind, ObjectKey, Observed},
    names::{ZONE_GATE, annotation, label},
    pass::Failure,
    plan::{Action, ClaimRef, LabelChange, PodRef, TemplateChange, probe_host},
    render::{self, Live},
};

type Done = Result<(), Failure>;

impl Session {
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
            Action::AddFinalizer | Action::RemoveFinalizer => {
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
            Action::WriteBudget { component, min_available } => {
                let key = (Kind::PodDisruptionBudget, names.workload(*component));
                self.write(
                    &key,
                    other_uid(&key),
                    render::budget(desired, *component, *min_available),
                    replace_content,
                )
                .await
            }
            Action::WriteFlagFiles { component, write, remove, runtime_flags } => {
                let uid = seen.objects.components[*component]
                    .flag_files
                    .as_ref()
                    .map(|live| live.uid.as_str());
                let map = render::config_map(desired, *component, write, runtime_flags);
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

            Action::CreateWorkload { component, replicas } => {
                self.create(
                    &workload_key(component),
                    &render::stateful_set(desired, *component, *replicas),
                )
                .await
            }
            Action::ScaleWorkload { component, uid, generation, replicas } => {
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
                self.absorb(
                    key.0,
                    answer.map_err(|error| ApiError {
                        code: if error.code == 422 { 409 } else { error.code },
                        ..error
                    })?,
                )
            }
            Action::DeleteWorkload { component, uid } => {
                // In the foreground, so that it is not made again while its old pods are stopping.
                let options =
                    json!({ "preconditions": { "uid": uid }, "propagationPolicy": "Foreground" });
                self.delete(&workload_key(component), options).await
            }

            Action::LiftGate { pod, zones } => {
                self.update(&pod_key(pod), &pod.identity.uid, None, |live| lift_gate(live, zones))
                    .await
            }
            Action::AdoptPod { pod, current } => {
                let wanted = &desired.components[pod.component];
                let workload = seen.objects.components[pod.component].workload.as_ref();
                let stamps = json!({ "metadata": { "annotations": {
                    annotation::RESTART_HASH: if *current { wanted.restart_hash.as_str() } else { "official" },
                    // One that has no node may be waiting for the official scheduler, so it is replaced.
                    annotation::PLACEMENT_HASH: seen.objects.components[pod.component].pods.get(&pod.ordinal)
                        .and_then(|pod| pod.node.as_ref()).map(|_| &wanted.placement_hash),
                    annotation::CLUSTER_RESTART: desired.restart_timestamp,
                    annotation::RESTART_TIMESTAMP: workload.and_then(|live| live.restart_timestamp.as_ref()),
                }}});
                self.merge(&pod_key(pod), &pod.identity.uid, stamps).await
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
                let options = json!({ "preconditions": exactly(&pod.identity), "gracePeriodSeconds": grace_seconds });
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
                    // Someone has provided it.
                    Err(error) if error.code == 409 => Ok(()),
                    answer => self.absorb(Kind::PersistentVolumeClaim, answer?),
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
                let size = json!({ "spec": { "resources": { "requests": { "storage": template.quantity() } } } });
                self.merge(&claim_key(claim), &claim.identity.uid, size).await
            }
            Action::DeleteClaim { claim } => {
                self.delete(&claim_key(claim), json!({ "preconditions": exactly(&claim.identity) }))
                    .await
            }

            Action::RegisterHost { ordinal, zone } => {
                self.register(storaged(ordinal), zone.clone()).await
            }
            Action::DropHost { ordinal } => {
                Ok(self.meta.drop_host(storaged(ordinal)).await.map(drop)?)
            }
            Action::AddZoneToSpace { space, zone } => self.add_zone(space, zone).await,
            Action::MoveData { space, across_zones, emptying } => {
                self.move_data(space, *across_zones, emptying.iter().map(storaged).collect()).await
            }
            Action::Probe { space, across_zones } => {
                self.move_data(space, *across_zones, vec![probe_host()]).await
            }
            Action::StopJob { space, job } => {
                Ok(self.meta.stop_job(JobRef { space: space.id, job: *job }).await.map(drop)?)
            }
            Action::RecoverJob { space, job } => {
                self.recover(JobRef { space: space.id, job: *job }).await
            }
            Action::BalanceLeaders { space } => self.balance_leaders(space).await,
            Action::HandOverLeaders { ordinal, to } => self.hand_over(desired, *ordinal, to).await,
            Action::SetFlags { pod, values } => self.set_flags(desired, seen, pod, values).await,
        }
    }

    fn path(&self, (kind, name): &ObjectKey) -> String {
        format!("{}/{name}", collection(*kind, &self.key.0))
    }

    /// Creates `object`, or brings the one with that UID in line with it.
    async fn write(
        &self,
        key: &ObjectKey,
        uid: Option<&str>,
        object: Value,
        edit: impl FnOnce(&mut Value, &Value),
    ) -> Done {
        let Some(uid) = uid else { return self.create(key, &object).await };
        let edit = |live: &mut Value| {
            edit(live, &object);
            let (live, wanted) = (&mut live["metadata"], &object["metadata"]);
            let written = live["annotations"][annotation::ANNOTATION_KEYS]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            for key in written.split(',').chain([annotation::ANNOTATION_KEYS, annotation::DORMANT])
            {
                remove_entry(&mut live["annotations"], key);
            }
            copy_entries(&mut live["annotations"], &wanted["annotations"]);
            live["ownerReferences"] = wanted["ownerReferences"].clone();
        };
        self.update(key, uid, None, edit).await
    }

    /// OnlyOurs: an object of that name without our labels is left alone.
    async fn create(&self, key: &ObjectKey, object: &Value) -> Done {
        match self.shared.api.post(&collection(key.0, &self.key.0), object).await {
            Err(error) if error.code == 409 => {
                let existing: Metadata = self.shared.api.get(&self.path(key)).await?.parse()?;
                let labelled = |(key, value): (&String, &Value)| {
                    existing
                        .metadata
                        .labels
                        .as_ref()
                        .and_then(|l| l.get(key))
                        .is_some_and(|l| value == l)
                };
                let is_ours =
                    object["metadata"]["labels"].as_object().into_iter().flatten().all(labelled);
                match is_ours && Slot::of(key.0, &existing.metadata).is_some() {
                    true => Err(Failure::Outdated),
                    false => Err(Failure::Refused("one of that name exists and is not this cluster's; remove it, or rename the cluster".into())),
                }
            }
            answer => self.absorb(key.0, answer?),
        }
    }

    async fn update(
        &self,
        key: &ObjectKey,
        uid: &str,
        generation: Option<i64>,
        edit: impl FnOnce(&mut Value),
    ) -> Done {
        let mut live: Value = self.shared.api.get(&self.path(key)).await?.parse()?;
        if live["metadata"]["uid"] != uid
            || generation.is_some_and(|planned| live["metadata"]["generation"] != planned)
        {
            return Err(Failure::Outdated);
        }
        edit(&mut live);
        self.absorb(key.0, self.shared.api.put(&self.path(key), &live).await?)
    }

    async fn merge(&self, key: &ObjectKey, uid: &str, mut patch: Value) -> Done {
        patch["metadata"]["uid"] = json!(uid);
        self.absorb(key.0, self.shared.api.patch(&self.path(key), &patch).await?)
    }

    async fn delete(&self, key: &ObjectKey, options: Value) -> Done {
        match self.shared.api.delete(&self.path(key), &options).await {
            Err(error) if error.code == 404 => Ok(()),
            answer => {
                // The answer is a Status, not the object, if nothing is left to wait for.
                let _ = self.absorb(key.0, answer?);
                Ok(())
            }
        }
    }

    async fn evict(&self, key: &ObjectKey, uid: &str) -> Done {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": key.1 },
            "deleteOptions": { "preconditions": { "uid": uid } },
        });
        Ok(self
            .shared
            .api
            .post(&format!("{}/eviction", self.path(key)), &eviction)
            .await
            .map(drop)?)
    }

    /// The next pass sees this write even if the watch has yet to.
    fn absorb(&self, kind: Kind, answer: Answer) -> Done {
        let cache = &self.shared.cache;
        match kind {
            Kind::StatefulSet => cache.put(kind, &answer.parse::<StatefulSet>()?, Source::Answer),
            Kind::Pod => cache.put(kind, &answer.parse::<core::Pod>()?, Source::Answer),
            Kind::PersistentVolumeClaim => {
                cache.put(kind, &answer.parse::<core::PersistentVolumeClaim>()?, Source::Answer)
            }
            Kind::ConfigMap => cache.put(kind, &answer.parse::<core::ConfigMap>()?, Source::Answer),
            _ => cache.put(kind, &answer.parse::<Metadata>()?, Source::Answer),
        }
        Ok(())
    }
}

fn exactly(identity: &Identity) -> Value {
    json!({ "uid": identity.uid, "resourceVersion": identity.resource_version })
}

fn relabel(change: &LabelChange) -> Value {
    let applied = (!change.applied.is_empty()).then(|| json!(change.applied).to_string());
    json!({ "metadata": { "labels": change.patch, "annotations": { annotation::LABELS: applied } } })
}

fn copy_entries(to: &mut Value, from: &Value) {
    for (key, value) in from.as_object().into_iter().flatten() {
        to[key] = value.clone();
    }
}

fn remove_entry(from: &mut Value, key: &str) {
    from.as_object_mut().and_then(|entries| entries.remove(key));
}

/// The API server keeps a Service's addresses and node ports when they are left out.
fn replace_content(live: &mut Value, object: &Value) {
    // An adopted Deployment's selector may hold more labels, and cannot change.
    let selector = (object["kind"] == "Deployment").then(|| live["spec"]["selector"].clone());
    for (field, content) in
        object.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata")
    {
        live[field] = content.clone();
    }
    if let Some(selector) = selector {
        copy_entries(&mut live["spec"]["template"]["metadata"]["labels"], &selector["matchLabels"]);
        live["spec"]["selector"] = selector;
    }
}

fn change_template(
    desired: &Desired,
    seen: &Observed,
    component: Component,
    change: TemplateChange,
    live: &mut Value,
) {
    match change {
        TemplateChange::Desired { save } => {
            if save {
                live["metadata"]["annotations"][annotation::GOOD_TEMPLATE] =
                    json!(live["spec"]["template"].to_string());
            }
            let workload = seen.objects.components[component].workload.as_ref();
            live["spec"]["template"] =
                render::template(desired, component, &Live::of(desired, component, workload));
            if workload.is_some_and(|live| live.ran_as_root) {
                live["metadata"]["annotations"][annotation::RAN_AS_ROOT] = json!("true");
            }
            live["spec"]["updateStrategy"] = json!({ "type": "OnDelete" });
            live["metadata"]["ownerReferences"] = render::owners(desired);
            // With it, the official operator would take our template for its own if it came back.
            remove_entry(&mut live["metadata"]["annotations"], annotation::OFFICIAL_APPLIED);
        }
        TemplateChange::BackToLastGood => {
            let saved = live["metadata"]["annotations"][annotation::GOOD_TEMPLATE].as_str();
            if let Some(template) = saved.and_then(|saved| serde_json::from_str(saved).ok()) {
                live["spec"]["template"] = template;
            }
        }
        TemplateChange::ForgetLastGood => {
            remove_entry(&mut live["metadata"]["annotations"], annotation::GOOD_TEMPLATE)
        }
    }
}

/// One write narrows the pod and lets it go, so the scheduler never sees it unbound to its zones.
fn lift_gate(pod: &mut Value, zones: &[String]) {
    let Some(gates) = pod["spec"]["schedulingGates"].as_array_mut() else { return };
    let before = gates.len();
    gates.retain(|gate| gate["name"] != ZONE_GATE);
    if gates.len() == before || zones.is_empty() {
        return;
    }
    let required = &mut pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    *required = render::zone_affinity(serde_json::from_value(required.take()).ok().as_ref(), zones);
    if let [zone] = zones {
        pod["metadata"]["annotations"][annotation::ZONE] = json!(zone);
    }
}
