//! The reads that are made only when a plan asks for them. One that fails is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    core::v1::{Event, NodeSelector, PersistentVolume},
    storage::v1::StorageClass,
};
use nebula_crds::{
    Component::{self, Metad, Storaged},
    Ledger,
};
use nebula_meta_client::proto::{
    Empty, GetFlagsRequest, HttpEndpoint, PartitionRef, ReplicaStatesRequest, SpaceSizeRequest,
};

use super::{
    Session,
    kept_readings::{CreateFailure, FlagReading, Flags},
};
use crate::{
    desired::{Desired, PerComponent, flags},
    facts::{
        self, Catalogue, Extra, Need, Needs, Objects, Pod, Raft, ReplicaStates, StorageClasses,
    },
};

const READS_AT_ONCE: usize = 16;
/// Flags seldom change by themselves, so they are read again only after this many heartbeats.
const FLAGS_LAST_FOR: u32 = 6;
/// For how long the events about refused pods are reused. Pods stay missing when the control plane
/// is busy, and listing events at each pass would add to its load.
const FAILURES_LAST_FOR: u32 = 6;

pub(super) fn http_endpoint(
    desired: &Desired,
    component: Component,
    ordinal: u32,
    pod: Option<&Pod>,
) -> HttpEndpoint {
    let port = pod.and_then(|pod| pod.http_port).unwrap_or(desired.spec.http_port(component));
    HttpEndpoint { name: desired.names.host(component, ordinal), port: port.into() }
}

/// The results of the reads that succeed.
pub(super) async fn gather<T, C: FromIterator<T>>(
    reads: Vec<impl Future<Output = Option<T>>>,
) -> C {
    let results: Vec<_> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).collect().await;
    results.into_iter().flatten().collect()
}

impl Session {
    pub(super) async fn read_extra(
        &self,
        desired: &Desired,
        objects: &Objects,
        catalogue: Option<&Catalogue>,
        ledger: &Ledger,
        needs: &Needs,
    ) -> Extra {
        let mut extra =
            Extra { unsupported: self.shared.cache.unsupported(&self.key.0), ..Extra::default() };
        extra.without_load = self.shared.cache.without_load(&self.key);
        for need in needs {
            match (*need, catalogue) {
                (Need::Volumes | Need::StorageClasses | Need::Room, _)
                    if !self.shared.cache.may_read_cluster_wide() => {}
                (Need::Volumes, _) => extra.volumes = self.volumes(objects).await,
                (Need::StorageClasses, _) => extra.storage_classes = self.storage_classes().await,
                (Need::CreateFailures, _) => {
                    extra.create_failures = self.create_failures(desired, objects).await
                }
                (Need::Flags, _) => extra.flags = self.flags(desired, objects).await,
                (Need::Accounts, _) => {
                    extra.accounts = self.read_accounts(desired, ledger, catalogue.is_some()).await
                }
                (Need::UnknownFlags, _) => {
                    extra.unknown_flags = self.unknown_flags(desired, objects).await
                }
                (Need::Sizes, Some(catalogue)) => {
                    extra.sizes = self.sizes(desired, objects, catalogue).await
                }
                (Need::Raft, _) => {
                    let earlier = self.replica_states(desired, objects, catalogue).await;
                    let mut later = self.replica_states(desired, objects, catalogue).await;
                    // A pod that is about to stop may lead, and its peers are compared with their
                    // leader, so it is read too. It never counts as caught up itself.
                    later.retain(|(component, ordinal), _| {
                        !objects.components[*component].pods[ordinal].terminating
                    });
                    extra.raft = Raft::judge(&earlier, &later);
                }
                (Need::Led(ordinal), _) => {
                    if let Ok(led) =
                        self.meta.get_led_partitions(desired.host(Storaged, ordinal)).await
                    {
                        extra.led.insert(
                            ordinal,
                            led.partitions.iter().map(|one| (one.space, one.partition)).collect(),
                        );
                    }
                }
                (Need::ClusterIds, _) => extra.cluster_ids = self.cluster_ids(desired).await,
                (Need::TextIndexes, Some(_)) => {
                    let search = self.meta.get_text_search(Empty {}).await;
                    extra.text_indexes = search.ok().map(|search| search.indexes);
                }
                (Need::SeedJobs, _) => extra.seed_jobs = Some(self.seed_jobs(desired).await),
                (Need::Room, _) => extra.room = self.room(desired, objects).await,
                (Need::Live | Need::LiveNodes | Need::Sizes | Need::TextIndexes, _) => {}
            }
        }
        extra
    }

    async fn volumes(&self, objects: &Objects) -> BTreeMap<String, Option<NodeSelector>> {
        let claims = Component::ALL
            .into_iter()
            .flat_map(|c| objects.components[c].claims.values())
            .flat_map(|claims| claims.values());
        let mut unread: BTreeSet<_> = claims.filter_map(|claim| claim.volume.clone()).collect();
        self.readings.kept().volumes.retain(|name, _| unread.remove(name));
        let read = |name: String| async move {
            let volume: PersistentVolume = self
                .shared
                .api
                .get(&format!("/api/v1/persistentvolumes/{name}"))
                .await
                .ok()?
                .parse()
                .ok()?;
            Some((name, volume.spec.and_then(|spec| spec.node_affinity?.required)))
        };
        let read: Vec<_> = gather(unread.into_iter().map(read).collect()).await;
        let mut kept = self.readings.kept();
        kept.volumes.extend(read);
        kept.volumes.clone()
    }

    async fn storage_classes(&self) -> Option<StorageClasses> {
        let classes = self
            .shared
            .api
            .list::<StorageClass>("/apis/storage.k8s.io/v1/storageclasses", &[])
            .await;
        Some(classes.ok()?.into_iter().map(facts::StorageClass::of).collect())
    }

    async fn cluster_ids(&self, desired: &Desired) -> BTreeMap<u32, Option<i64>> {
        let reads = (0..desired.metads.members).map(|ordinal| async move {
            Some((ordinal, self.meta.get_cluster_id(desired.host(Metad, ordinal)).await.ok()?.id))
        });
        gather(reads.collect()).await
    }

    async fn create_failures(
        &self,
        desired: &Desired,
        objects: &Objects,
    ) -> PerComponent<Option<String>> {
        let lifetime = desired.spec.storage_heartbeat() * FAILURES_LAST_FOR;
        let known = self.readings.kept().create_failures.take();
        let (at, failures) = match known.filter(|(at, _)| at.elapsed() < lifetime) {
            Some(known) => known,
            None => (Instant::now(), self.list_create_failures().await),
        };
        let causes = PerComponent::from_fn(|component| {
            let uid = &objects.components[component].workload.as_ref()?.uid;
            Some(failures.iter().rfind(|failure| failure.workload_uid == *uid)?.cause.clone())
        });
        self.readings.kept().create_failures = Some((at, failures));
        causes
    }

    /// A pod that is refused leaves no trace but an event on its StatefulSet. Oldest first.
    async fn list_create_failures(&self) -> Vec<CreateFailure> {
        let path = format!("/api/v1/namespaces/{}/events", self.key.0);
        let query = [("fieldSelector", "reason=FailedCreate,involvedObject.kind=StatefulSet")];
        let mut events = self.shared.api.list::<Event>(&path, &query).await.unwrap_or_default();
        events.sort_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
        let failure = |event: Event| {
            let cause = refusal(&event.message?)?.to_owned();
            Some(CreateFailure { workload_uid: event.involved_object.uid?, cause })
        };
        events.into_iter().filter_map(failure).collect()
    }

    pub(super) async fn flags(
        &self,
        desired: &Desired,
        objects: &Objects,
    ) -> BTreeMap<(Component, u32), Flags> {
        let mut due = BTreeMap::new();
        for component in Component::ALL {
            let facts = &objects.components[component];
            let Some(names) = facts
                .flag_files
                .as_ref()
                .map(|files| &files.runtime_flags)
                .filter(|names| !names.is_empty())
            else {
                continue;
            };
            for (ordinal, pod) in facts.pods.iter().filter(|(_, pod)| pod.daemon_is_up()) {
                let daemon = Some(http_endpoint(desired, component, *ordinal, Some(pod)));
                due.insert(
                    (component, *ordinal),
                    ((pod.identity.uid.clone(), pod.running_since(), names.clone()), daemon),
                );
            }
        }
        let lifetime = desired.spec.storage_heartbeat() * FLAGS_LAST_FOR;
        self.readings.kept().flags.retain(|pod, reading| {
            let holds = reading.at.elapsed() < lifetime
                && due.get(pod).is_some_and(|(of, _)| *of == reading.of);
            holds && due.remove(pod).is_some()
        });
        let reads = due.into_iter().map(|(pod, (of, daemon))| async move {
            let values = self
                .meta
                .get_flags(GetFlagsRequest { daemon, names: of.2.iter().cloned().collect() })
                .await
                .ok()?
                .values;
            Some((pod, FlagReading { of, at: Instant::now(), values }))
        });
        let read: Vec<_> = gather(reads.collect()).await;
        let mut kept = self.readings.kept();
        kept.flags.extend(read);
        kept.flags.iter().map(|(pod, reading)| (*pod, reading.values.clone())).collect()
    }

    /// Asks one up-to-date pod of each component, once for each revision of the spec.
    async fn unknown_flags(
        &self,
        desired: &Desired,
        objects: &Objects,
    ) -> PerComponent<Vec<String>> {
        let hash = |component| &desired.components[component].restart_hash;
        let due = Component::ALL.into_iter().filter_map(|component| {
            let mut names = flags::for_daemon(&desired.spec, component);
            let is_known = self.readings.kept().unknown_flags[component].0 == *hash(component);
            let mut pods = objects.components[component].pods.iter();
            let (ordinal, pod) = pods
                .find(|(_, pod)| {
                    pod.daemon_is_up() && pod.revision.restart_hash == *hash(component)
                })
                .filter(|_| !is_known && !names.is_empty())?;
            let daemon = Some(http_endpoint(desired, component, *ordinal, Some(pod)));
            Some(async move {
                let request = GetFlagsRequest { daemon, names: names.clone() };
                let known = self.meta.get_flags(request).await.ok()?.values;
                names.retain(|name| !known.contains_key(name));
                Some((component, names))
            })
        });
        let read: Vec<_> = gather(due.collect()).await;
        let mut kept = self.readings.kept();
        for (component, names) in read {
            kept.unknown_flags[component] = (hash(component).clone(), names);
        }
        PerComponent::from_fn(|component| match &kept.unknown_flags[component] {
            (read_for, names) if read_for == hash(component) => names.clone(),
            _ => Vec::new(),
        })
    }

    async fn sizes(
        &self,
        desired: &Desired,
        objects: &Objects,
        catalogue: &Catalogue,
    ) -> BTreeMap<(i32, u32), u64> {
        let mut reads = Vec::new();
        for (ordinal, host) in catalogue.ours() {
            let pod = objects.components[Storaged].pod(ordinal).filter(|pod| pod.daemon_is_up());
            for space in
                catalogue.spaces.iter().filter(|space| pod.is_some() && space.copies_on(host) > 0)
            {
                let request = SpaceSizeRequest {
                    daemon: Some(http_endpoint(desired, Storaged, ordinal, pod)),
                    space: space.name.clone(),
                };
                let key = (space.id, ordinal);
                reads.push(async move {
                    Some((key, self.meta.get_space_size(request).await.ok()?.bytes))
                });
            }
        }
        gather(reads).await
    }

    async fn replica_states(
        &self,
        desired: &Desired,
        objects: &Objects,
        catalogue: Option<&Catalogue>,
    ) -> ReplicaStates {
        let mut copies: BTreeMap<_, Vec<_>> = BTreeMap::new();
        copies.extend(
            objects.components[Metad]
                .pods
                .keys()
                .map(|ordinal| ((Metad, *ordinal), vec![PartitionRef::default()])),
        );
        for (catalogue, space) in
            catalogue.into_iter().flat_map(|c| c.spaces.iter().map(move |space| (c, space)))
        {
            for partition in &space.partitions {
                for ordinal in
                    partition.hosts.iter().filter_map(|index| catalogue.at(*index).ordinal)
                {
                    copies
                        .entry((Storaged, ordinal))
                        .or_default()
                        .push(PartitionRef { space: space.id, partition: partition.id });
                }
            }
        }
        copies.retain(|(component, ordinal), _| {
            objects.components[*component].pods.get(ordinal).is_some_and(|pod| {
                pod.running_since().is_some()
                    || (*component == Storaged && pod.is_pausing_to_stop())
            })
        });
        let reads = copies.into_iter().map(|(member, partitions)| async move {
            let keys: Vec<_> = partitions.iter().map(|one| (one.space, one.partition)).collect();
            let request =
                ReplicaStatesRequest { host: Some(desired.host(member.0, member.1)), partitions };
            Some((
                member,
                keys.into_iter()
                    .zip(self.meta.get_replica_states(request).await.ok()?.states)
                    .collect(),
            ))
        });
        gather(reads.collect()).await
    }
}

/// Why the API server refused a pod or a claim. `None` if it exists, which only means that the
/// StatefulSet controller's cache was behind.
fn refusal(message: &str) -> Option<&str> {
    message.rsplit("forbidden: ").next().filter(|cause| !cause.ends_with("already exists"))
}

#[cfg(test)]
mod tests {
    use super::refusal;

    #[test]
    fn a_claim_that_already_exists_is_no_refusal() {
        let exists =
            r#"failed to create PVC data-0: persistentvolumeclaims "data-0" already exists"#;
        assert_eq!(refusal(exists), None);
        assert_eq!(refusal(r#"pods "db-0" is forbidden: exceeded quota"#), Some("exceeded quota"));
    }
}
