//! What the stories do to a cluster, and ask of it, beyond the harness.

use std::{collections::BTreeMap, fmt::Debug};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    core::v1::{Event, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{Api, Client, Config, ResourceExt, api::EvictParams, config::Kubeconfig};
use nebula_crds::{
    Component::{self, Graphd, Metad, Storaged},
    NebulaCluster,
};
use nebula_local_cluster::wait_for;
use nebula_scenarios::{Cluster, Stage, is_up, patience};
use nebula_stand_in::Addr;
use serde_json::{Value, json};

/// UIDs by object name.
pub(crate) type Uids = BTreeMap<String, String>;

/// Waits for a condition, of which an error means "not yet".
pub(crate) async fn until<T, Check: Future<Output = Result<T>>>(
    what: &str,
    condition: impl FnMut() -> Check,
) -> Result<T> {
    wait_for(what, patience(), condition).await
}

/// Fails unless the request was refused with all those words.
pub(crate) fn ensure_refused<T: Debug>(answer: Result<T>, words: &[&str]) -> Result<()> {
    let refusal = match answer {
        Ok(answer) => bail!("accepted, though {words:?} was expected: {answer:?}"),
        Err(refusal) => format!("{refusal:#}"),
    };
    ensure!(words.iter().all(|word| refusal.contains(word)), "no {words:?} in: {refusal}");
    Ok(())
}

/// A patch that sets one of the operator's annotations, or removes it.
pub(crate) fn annotation(key: &str, value: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { format!("nebula-graph.io/{key}"): value } } })
}

pub(crate) trait User {
    fn cluster(&self) -> &Cluster;

    /// The name of a component's StatefulSet, ConfigMap and budget.
    fn workload(&self, component: Component) -> String {
        format!("{}-{component}", self.cluster().name)
    }

    fn daemon(&self, component: Component, ordinal: u32) -> Addr {
        let (pod, service) =
            (self.cluster().pod_name(component, ordinal), self.workload(component));
        let port = match component {
            Metad => 9559,
            Storaged => 9779,
            Graphd => 9669,
        };
        let namespace = &self.cluster().namespace;
        Addr::new(format!("{pod}.{service}-headless.{namespace}.svc.cluster.local"), port)
    }

    /// The value of a flag in a running daemon.
    fn flag(&self, component: Component, ordinal: u32, name: &str) -> Result<String> {
        let daemon = self.daemon(component, ordinal);
        let mut flags = self.cluster().model(|model| model.get_flags(&daemon, &[name]))?;
        Ok(flags.pop().and_then(|(_, value)| value).context("no such flag")?.to_string())
    }

    /// How many partitions a storaged really leads.
    fn leads(&self, ordinal: u32) -> usize {
        let host = Some(self.cluster().host(ordinal));
        self.cluster().model(|model| {
            model.spaces().flat_map(|space| &space.partitions).filter(|p| p.leader == host).count()
        })
    }

    /// Whether a storaged really has all that it should hold.
    fn is_caught_up(&self, ordinal: u32) -> bool {
        let host = self.cluster().host(ordinal);
        self.cluster().model(|model| {
            let partitions = model.spaces().flat_map(|space| &space.partitions);
            partitions
                .filter(|partition| partition.peers.contains(&host))
                .all(|partition| model.caught_up_members(partition).any(|member| *member == host))
        })
    }

    /// Returns once the operator has made a whole pass over this cluster, and acted on it.
    ///
    /// It flips a field that has no effect. Twice, for a pass may write status before it acts.
    async fn let_operator_look(&self) -> Result<()> {
        let cluster = self.cluster();
        for value in [json!(true), Value::Null] {
            cluster.edit(json!({ "storaged": { "concurrentTransfer": value } })).await?;
            until("the operator to look", || cluster.status()).await?;
        }
        Ok(())
    }

    async fn annotate(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.cluster().patch::<NebulaCluster>(&self.cluster().name, annotation(key, value)).await
    }

    async fn pod(&self, component: Component, ordinal: u32) -> Result<Pod> {
        Ok(self.cluster().api().get(&self.cluster().pod_name(component, ordinal)).await?)
    }

    async fn node_of(&self, component: Component, ordinal: u32) -> Result<String> {
        self.pod(component, ordinal).await?.spec.and_then(|spec| spec.node_name).context("no node")
    }

    /// Every pod that is not being deleted.
    async fn pod_uids(&self) -> Result<Uids> {
        let mut uids = Uids::new();
        for component in Component::ALL {
            uids.extend(uids_of(self.cluster().pods(component).await?.into_values()));
        }
        Ok(uids)
    }

    /// Every claim that is not being deleted.
    async fn claim_uids(&self) -> Result<Uids> {
        let mut uids = Uids::new();
        for component in Component::ALL {
            uids.extend(uids_of(self.cluster().claims(component).await?.into_values().flatten()));
        }
        Ok(uids)
    }

    /// Fails unless exactly these pods have gone or been replaced since `before`.
    async fn ensure_replaced(&self, before: &Uids, expected: &[&str]) -> Result<()> {
        let replaced = changed(before, &self.pod_uids().await?);
        ensure!(replaced == expected, "{replaced:?} were replaced, rather than {expected:?}");
        Ok(())
    }

    async fn ensure_claims_kept(&self, before: &Uids) -> Result<()> {
        let lost = changed(before, &self.claim_uids().await?);
        ensure!(lost.is_empty(), "{lost:?} were deleted");
        Ok(())
    }

    /// Waits until a pod's successor is up.
    async fn wait_successor(&self, old: &Pod) -> Result<Pod> {
        until(&format!("a new {}", old.name_any()), || async {
            let pod = self.cluster().api::<Pod>().get(&old.name_any()).await?;
            ensure!(
                pod.uid() != old.uid() && is_up(&pod),
                "{:?}",
                self.cluster().status().await?.findings
            );
            Ok(pod)
        })
        .await
    }

    /// Deletes a pod, and waits until its successor is up.
    async fn replace_pod(&self, component: Component, ordinal: u32) -> Result<Pod> {
        let old = self.pod(component, ordinal).await?;
        self.cluster().api::<Pod>().delete(&old.name_any(), &Default::default()).await?;
        self.wait_successor(&old).await
    }

    /// Asks for an eviction, as a node drain does. Returns whether a budget allowed it.
    async fn evict(&self, stage: &Stage, component: Component, ordinal: u32) -> Result<bool> {
        let name = self.cluster().pod_name(component, ordinal);
        let kubeconfig = Kubeconfig::read_from(stage.local.admin_kubeconfig())?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        // The usual client would repeat a refused eviction until it is granted.
        (config.proxy_url, config.default_retry) = (None, false);
        let pods = Api::<Pod>::namespaced(Client::try_from(config)?, &self.cluster().namespace);
        // The server also answers 429 if the pod or the budget changes during the request, as a
        // crashing pod often does. That is no verdict yet.
        let verdict = || async {
            match pods.evict(&name, &EvictParams::default()).await {
                Ok(_) => Ok(Ok(true)),
                Err(kube::Error::Api(status)) if status.code == 429 => {
                    ensure!(!format!("{status:?}").contains("still being processed"), "{status:?}");
                    Ok(Ok(false))
                }
                Err(error) => Ok(Err(error.into())),
            }
        };
        until(&format!("a verdict on evicting {name}"), verdict).await?
    }

    /// Waits until the operator's budget has these figures.
    async fn wait_budget(&self, component: Component, needed: i32, allowed: i32) -> Result<()> {
        until(&format!("a {component} budget that needs {needed} and allows {allowed}"), || async {
            let budget: PodDisruptionBudget =
                self.cluster().api().get(&self.workload(component)).await?;
            let status = budget.status.context("no status")?;
            ensure!(
                status.observed_generation == budget.metadata.generation
                    && json!([status.desired_healthy, status.disruptions_allowed])
                        == json!([needed, allowed]),
                "{status:?}"
            );
            Ok(())
        })
        .await
    }

    /// Waits for a Warning event with that reason and word.
    async fn wait_warning(&self, reason: &str, word: &str) -> Result<String> {
        until(&format!("a {reason} warning"), || async {
            let events = self.cluster().api::<Event>().list(&Default::default()).await?;
            let warnings = events.into_iter().filter(|event| {
                event.involved_object.name.as_ref() == Some(&self.cluster().name)
                    && event.type_.as_deref() == Some("Warning")
                    && event.reason.as_deref() == Some(reason)
            });
            warnings.filter_map(|event| event.message).find(|m| m.contains(word)).context("none")
        })
        .await
    }

    /// The pods that the operator has evicted, in order, once there are at least that many.
    async fn evictions(&self, stage: &Stage, at_least: usize) -> Result<Vec<String>> {
        let prefix = format!("{}-", self.cluster().name);
        until(&format!("{at_least} evictions"), || async {
            let granted = stage.operator_requests()?.into_iter();
            let granted = granted.filter(|r| r.subresource == "eviction" && r.code < 300);
            let pods: Vec<_> =
                granted.filter_map(|r| Some(r.name.strip_prefix(&prefix)?.to_owned())).collect();
            ensure!(
                pods.len() >= at_least,
                "{pods:?}, {:?}",
                self.cluster().status().await?.findings
            );
            Ok(pods)
        })
        .await
    }
}

impl User for Cluster {
    fn cluster(&self) -> &Cluster {
        self
    }
}

fn uids_of(
    objects: impl Iterator<Item = impl ResourceExt>,
) -> impl Iterator<Item = (String, String)> {
    let staying = objects.filter(|object| object.meta().deletion_timestamp.is_none());
    staying.map(|object| (object.name_any(), object.uid().unwrap_or_default()))
}

/// The names that have gone, or now belong to another object.
pub(crate) fn changed(before: &Uids, after: &Uids) -> Vec<String> {
    let changed = before.iter().filter(|(name, uid)| after.get(*name) != Some(uid));
    changed.map(|(name, _)| name.clone()).collect()
}
