//! One watch for each kind, shared by all clusters and selected by label.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{self as core, ConfigMap, PersistentVolumeClaim},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use nebula_crds::NebulaCluster;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{Metrics, Options, autoscalers, backups, worker::Worker};
use crate::{
    autoscaler::Hpa,
    facts::{Budget, Node},
    kind::Kind,
    live::{
        Shared,
        api::{Api, ApiError},
        cache::{Cache, Key, Source, key_of},
        chain,
        fold::{ClusterObject, Fold, Metadata, Slot},
        lean::Lean,
    },
    load,
    names::{MANAGED, annotation},
};

const WATCHED_BY_METADATA: [Kind; 6] = [
    Kind::Service,
    Kind::NetworkPolicy,
    Kind::ServiceAccount,
    Kind::Role,
    Kind::RoleBinding,
    Kind::Deployment,
];
/// A page of whole pods is the largest thing that the operator ever holds.
pub(super) const PAGE_SIZE: u32 = 50;
/// Thousands of first passes at once, as after a restart, would take more memory than all the caches.
const BETWEEN_FIRST_PASSES: Duration = Duration::from_millis(10);

/// Is dropped when its watch has listed everything.
pub(super) type Syncing = mpsc::Sender<()>;

fn scopes(options: &Options) -> Vec<Option<&str>> {
    match options.selection.namespaces.as_slice() {
        [] => vec![None],
        namespaces => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
    }
}

/// Says what to do if the API server, the CRD or a right is missing. Returns whether nodes can be read.
pub(super) async fn check_access(client: &kube::Client, options: &Options) -> anyhow::Result<bool> {
    let api = Api::new(client.clone());
    for namespace in scopes(options) {
        let path = NebulaCluster::url_path(&(), namespace);
        let selector = form_urlencoded::byte_serialize(options.selection.selector.as_bytes());
        match api
            .get(&format!("{path}?limit=1&labelSelector={}", selector.collect::<String>()))
            .await
        {
            Ok(_) => {}
            Err(ApiError { code: 404, .. }) => bail!(
                "the NebulaCluster CRD is not installed; install it with `nebula-operator crds | kubectl apply -f -`"
            ),
            Err(error @ ApiError { code: 400, .. }) => {
                bail!("{error}; correct --nebula-object-selector")
            }
            Err(error @ ApiError { code: 401 | 403, .. }) => {
                bail!(
                    "{error}; grant the operator's roles, or name its namespaces with --watch-namespaces"
                )
            }
            Err(error) => bail!(
                "cannot reach Kubernetes: {error}; check that `kubectl get namespaces` works with the same kubeconfig"
            ),
        }
    }
    match api.get("/api/v1/nodes?limit=1").await {
        Err(error) if error.code != 403 => bail!("cannot read nodes: {error}"),
        answer => Ok(answer.is_ok()),
    }
}

/// Never returns, unless every watch ends.
pub(super) async fn run(
    client: &kube::Client,
    options: &Options,
    may_read_nodes: bool,
    shared: Arc<Shared>,
    metrics: &Arc<Metrics>,
) -> anyhow::Result<()> {
    let (cache, queue) = (&shared.cache, load::Queue::default());
    let (syncing, mut synced) = mpsc::channel(1);
    let (announce_synced, is_synced) = watch::channel(false);
    let mut watches: FuturesUnordered<BoxFuture<'_, ()>> = FuturesUnordered::new();
    for namespace in scopes(options) {
        let scope = Scope { client, namespace, cache };
        watches
            .push(scope.owned::<Lean<StatefulSet>>(Kind::StatefulSet, (), syncing.clone()).boxed());
        watches.push(scope.pods(&queue, syncing.clone()).boxed());
        watches.push(
            scope
                .owned::<Lean<PersistentVolumeClaim>>(
                    Kind::PersistentVolumeClaim,
                    (),
                    syncing.clone(),
                )
                .boxed(),
        );
        watches.push(scope.owned::<ConfigMap>(Kind::ConfigMap, (), syncing.clone()).boxed());
        watches.push(scope.budgets(syncing.clone()).boxed());
        for kind in WATCHED_BY_METADATA {
            watches.push(scope.metadata(kind, syncing.clone()).boxed());
        }
    }
    if may_read_nodes {
        watches.push(nodes(client, cache, syncing.clone()).boxed());
    }
    let all = scopes(options).into_iter().map(|namespace| Scope { client, namespace, cache });
    let all: Vec<_> = all.collect();
    watches.push(autoscalers::run(all.clone(), &shared).boxed());
    watches.push(backups::run(all, options, (&shared, metrics), syncing, is_synced).boxed());

    // It acts only on the pods of known clusters, so it too waits for the caches.
    watches.push(load::run(&shared, &queue).boxed());

    // No pass starts until every cache is full, or it would take an object that is not listed yet
    // for a missing one.
    let clusters = async {
        synced.recv().await;
        announce_synced.send_replace(true);
        tracing::info!("watching NebulaClusters");
        let each = scopes(options)
            .into_iter()
            .map(|namespace| clusters(client, namespace, options, &shared, metrics));
        each.collect::<FuturesUnordered<_>>().next().await;
    };
    watches.push(clusters.boxed());
    watches.next().await;
    bail!("a watch ended")
}

/// Calls `handle` with each event, and logs a failure once rather than at each retry.
pub(super) async fn follow<K>(
    api: kube::Api<K>,
    selector: &str,
    mut syncing: Option<Syncing>,
    mut handle: impl FnMut(Event<K>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (what, mut failing) = (api.resource_url().to_owned(), false);
    let config = watcher::Config::default().labels(selector).page_size(PAGE_SIZE);
    let mut events = watcher::watcher(api, config).default_backoff().boxed();
    while let Some(event) = events.next().await {
        if let Some(error) = event.as_ref().err().filter(|_| !failing) {
            tracing::warn!("cannot watch {what}, and will keep trying: {}", chain(error));
        }
        let is_full = matches!(event, Ok(Event::InitDone));
        failing = event.is_err() || (failing && matches!(event, Ok(Event::Init)));
        event.map(&mut handle).ok();
        syncing.take_if(|_| is_full);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    client: &'a kube::Client,
    pub(super) namespace: Option<&'a str>,
    pub(super) cache: &'a Cache,
}

impl Scope<'_> {
    pub(super) fn api<K: Namespaced>(self, resource: &K::DynamicType) -> kube::Api<K> {
        match self.namespace {
            Some(namespace) => K::in_namespace(self.client.clone(), namespace, resource),
            None => kube::Api::all_with(self.client.clone(), resource),
        }
    }

    async fn owned<K>(self, kind: Kind, resource: K::DynamicType, syncing: Syncing)
    where
        K: Namespaced + Fold + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let mut listed = BTreeSet::new();
        let api = self.api::<K>(&resource);
        follow(api, MANAGED, Some(syncing), |event| self.keep(kind, event, &mut listed)).await;
    }

    async fn pods(self, queue: &load::Queue, syncing: Syncing) {
        let mut listed = BTreeSet::new();
        follow(self.api::<Lean<core::Pod>>(&()), MANAGED, Some(syncing), |event| {
            let event = Lean::unwrap_event(event);
            queue.note(self.namespace, &event);
            self.keep(Kind::Pod, event, &mut listed);
        })
        .await;
    }

    async fn metadata(self, kind: Kind, syncing: Syncing) {
        let (version, plural) = kind.api();
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, kind.into()),
            plural,
        );
        self.owned::<Metadata>(kind, resource, syncing).await;
    }

    fn keep(self, kind: Kind, event: Event<impl Fold>, listed: &mut BTreeSet<(Key, Slot)>) {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                let namespace = key_of(object.metadata()).0;
                listed.extend(
                    Slot::of(kind, object.metadata())
                        .map(|(cluster, slot)| ((namespace, cluster), slot)),
                );
                self.cache.put(kind, &object, Source::List);
            }
            Event::InitDone => self.cache.retain(kind, self.namespace, &std::mem::take(listed)),
            Event::Apply(object) => self.cache.put(kind, &object, Source::Watch),
            Event::Delete(object) => self.cache.remove(kind, object.metadata()),
        }
    }

    /// Watches a kind whose controller is off, so that status can warn that nothing acts on it.
    pub(super) async fn unsupported(self, group: &str, kind: &'static str) {
        let api = self.api::<Metadata>(&ApiResource::from_gvk(&GroupVersionKind::gvk(
            group, "v1alpha1", kind,
        )));
        let is_absent = |error: kube::Error| matches!(ApiError::from(error).code, 403 | 404);
        if api.list(&ListParams::default().limit(1)).await.is_err_and(is_absent) {
            return std::future::pending().await;
        }
        follow(api, "", None, |event| {
            self.cache.change_unsupported(kind, |known| match event {
                Event::Init => known.retain(|key| self.namespace.is_some_and(|own| key.0 != own)),
                Event::Apply(object) | Event::InitApply(object) => {
                    let key = key_of(&object.metadata);
                    if known.insert(key.clone()) {
                        tracing::warn!(
                            "{kind} {}/{} is of a kind that is off or not supported, and nothing acts on it",
                            key.0,
                            key.1
                        );
                    }
                }
                Event::Delete(object) => drop(known.remove(&key_of(&object.metadata))),
                Event::InitDone => {}
            });
        })
        .await;
    }

    /// Watches all disruption budgets, because ours are removed where a user's selects the same
    /// pods.
    async fn budgets(self, syncing: Syncing) {
        let (mut listed, mut foreign, mut unlisted) =
            (BTreeSet::new(), BTreeSet::<Key>::new(), BTreeSet::new());
        let is_ours = |budget: &PodDisruptionBudget| {
            budget
                .metadata
                .annotations
                .as_ref()
                .is_some_and(|a| a.contains_key(annotation::APPLIED))
        };
        let api = self.api::<Lean<PodDisruptionBudget>>(&());
        follow(api, "", Some(syncing), |event| match Lean::unwrap_event(event) {
            Event::Apply(budget) | Event::InitApply(budget) if !is_ours(&budget) => {
                let key = key_of(&budget.metadata);
                unlisted.remove(&key);
                foreign.insert(key.clone());
                self.cache.set_foreign_budget(key, Some(Budget::of(&budget)));
            }
            Event::Delete(budget) if !is_ours(&budget) => {
                foreign.remove(&key_of(&budget.metadata));
                self.cache.set_foreign_budget(key_of(&budget.metadata), None);
            }
            event => {
                match event {
                    Event::Init => unlisted.append(&mut foreign),
                    Event::InitDone => std::mem::take(&mut unlisted)
                        .into_iter()
                        .for_each(|key| self.cache.set_foreign_budget(key, None)),
                    _ => {}
                }
                self.keep(Kind::PodDisruptionBudget, event, &mut listed);
            }
        })
        .await;
    }
}

/// kube has one constructor for typed kinds and another for dynamic ones.
pub(super) trait Namespaced: Resource + Sized {
    fn in_namespace(
        client: kube::Client,
        namespace: &str,
        resource: &Self::DynamicType,
    ) -> kube::Api<Self>;
}

macro_rules! namespaced {
    (typed: $($typed:ty),*; dynamic: $($dynamic:ty),*) => {
        $(impl Namespaced for $typed {
            fn in_namespace(client: kube::Client, namespace: &str, (): &()) -> kube::Api<Self> {
                kube::Api::namespaced(client, namespace)
            }
        })*
        $(impl Namespaced for $dynamic {
            fn in_namespace(client: kube::Client, namespace: &str, resource: &ApiResource) -> kube::Api<Self> {
                kube::Api::namespaced_with(client, namespace, resource)
            }
        })*
    };
}

namespaced!(
    typed: Lean<StatefulSet>, Lean<core::Pod>, Lean<PersistentVolumeClaim>, Lean<PodDisruptionBudget>, ConfigMap, Hpa;
    dynamic: Metadata, DynamicObject, Lean<DynamicObject>
);

async fn nodes(client: &kube::Client, cache: &Cache, syncing: Syncing) {
    let mut listed = BTreeMap::new();
    follow(kube::Api::<core::Node>::all(client.clone()), "", Some(syncing), |event| match event {
        Event::Init => listed.clear(),
        Event::InitApply(node) => drop(listed.insert(key_of(&node.metadata).1, Node::of(&node))),
        Event::InitDone => cache
            .change_nodes(|nodes| std::mem::replace(nodes, std::mem::take(&mut listed)) != *nodes),
        Event::Apply(node) => cache.put_node(Node::of(&node)),
        Event::Delete(node) => {
            cache.change_nodes(|nodes| nodes.remove(&key_of(&node.metadata).1).is_some())
        }
    })
    .await;
}

/// Keeps one worker for each cluster.
async fn clusters(
    client: &kube::Client,
    namespace: Option<&str>,
    options: &Options,
    shared: &Arc<Shared>,
    metrics: &Arc<Metrics>,
) {
    let scope = Scope { client, namespace, cache: &shared.cache };
    let api = scope.api::<Lean<DynamicObject>>(&ApiResource::erase::<NebulaCluster>(&()));
    let (mut workers, mut unlisted) = (BTreeMap::<Key, Worker>::new(), BTreeSet::new());
    let mut next_start = Instant::now();
    follow(api, &options.selection.selector, None, |event| {
        let event = Lean::unwrap_event(event);
        let (object, source) = match event {
            Event::Init => return unlisted = workers.keys().cloned().collect(),
            Event::InitApply(object) => (object, Source::List),
            Event::Apply(object) => (object, Source::Watch),
            Event::InitDone | Event::Delete(_) => {
                let gone = if let Event::Delete(object) = event {
                    [key_of(&object.metadata)].into()
                } else {
                    std::mem::take(&mut unlisted)
                };
                for key in gone {
                    workers.remove(&key);
                    shared.cache.remove_cluster(&key);
                }
                return;
            }
        };
        let key = key_of(&object.metadata);
        unlisted.remove(&key);
        shared.cache.put_cluster(Arc::new(ClusterObject::of(object)), source);
        let remote = options.gateways.get(&key).cloned();
        workers.entry(key.clone()).or_insert_with(|| {
            next_start = Instant::now().max(next_start + BETWEEN_FIRST_PASSES);
            Worker::start(shared.clone(), metrics.clone(), key, remote, next_start)
        });
    })
    .await;
}
