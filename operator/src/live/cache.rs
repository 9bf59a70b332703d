//! The facts of every cluster, kept current by watches and by the answers to our own writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::sync::{Notify, watch};

use super::{
    Link,
    fold::{ClusterObject, Fold, Slot},
};
use crate::{
    facts::{Budget, Node, Nodes, Objects},
    kind::Kind,
};

/// A cluster's namespace and name.
pub type Key = (String, String);

/// The backups that ask for a cluster to be held still, each with that cluster and its own creation.
pub type Asks = BTreeMap<Key, (Key, Timestamp)>;

/// Where a new version of an object comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// A full list. It is trusted even if its versions are lower, as after a restore of etcd.
    List,
    Watch,
    /// The answer to a request, which can be ahead of the watch or behind it.
    Answer,
}

#[derive(Default)]
pub struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    clusters: BTreeMap<Key, Entry>,
    /// The newest version that a watch has shown, by kind and namespace.
    watched: BTreeMap<(Kind, String), u64>,
    nodes: Option<Arc<Nodes>>,
    /// By namespace, then by name.
    foreign_budgets: BTreeMap<String, BTreeMap<String, Budget>>,
    /// The objects of each unsupported kind.
    unsupported: BTreeMap<&'static str, BTreeSet<Key>>,
    asks_for_holds: Asks,
}

#[derive(Default)]
struct Entry {
    cluster: Option<Arc<ClusterObject>>,
    link: Option<Link>,
    without_load: Option<String>,
    objects: Arc<Objects>,
    versions: BTreeMap<Slot, u64>,
    wake: Arc<Notify>,
    generation: watch::Sender<i64>,
}

pub struct Snapshot {
    pub cluster: Arc<ClusterObject>,
    pub objects: Arc<Objects>,
    pub nodes: Option<Arc<Nodes>>,
    pub foreign_budgets: Vec<Budget>,
    /// As namespace/name, oldest first.
    pub backups: Vec<String>,
}

/// Resource versions of one kind are rising numbers.
fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

pub fn key_of(meta: &ObjectMeta) -> Key {
    (meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
}

impl Cache {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshot(&self, key: &Key) -> Option<Snapshot> {
        let state = self.state();
        let entry = state.clusters.get(key)?;
        let cluster = entry.cluster.clone()?;
        let asks = state.asks_for_holds.iter();
        let asks =
            asks.filter(|(backup, ask)| ask.0 == *key && cluster.allows_backups_from(&backup.0));
        let asks: BTreeSet<_> = asks.map(|(backup, (_, created))| (created, backup)).collect();
        Some(Snapshot {
            backups: asks.into_iter().map(|(_, key)| format!("{}/{}", key.0, key.1)).collect(),
            cluster,
            objects: entry.objects.clone(),
            nodes: state.nodes.clone(),
            foreign_budgets: state
                .foreign_budgets
                .get(&key.0)
                .into_iter()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect(),
        })
    }

    pub fn cluster(&self, key: &Key) -> Option<Arc<ClusterObject>> {
        self.state().clusters.get(key)?.cluster.clone()
    }

    /// A cluster's pods, claims and other objects, even if the cluster itself is gone.
    pub fn objects(&self, key: &Key) -> Arc<Objects> {
        self.state().clusters.get(key).map(|entry| entry.objects.clone()).unwrap_or_default()
    }

    /// `None` until a pass has found the cluster's spec usable.
    pub fn link(&self, key: &Key) -> Option<Link> {
        self.state().clusters.get(key)?.link.clone()
    }

    pub(super) fn set_link(&self, key: &Key, link: Link) {
        self.state().clusters.entry(key.clone()).and_modify(|entry| entry.link = Some(link));
    }

    /// Why a cluster's last new pod was placed without regard to load, if it was.
    pub fn without_load(&self, key: &Key) -> Option<String> {
        self.state().clusters.get(key)?.without_load.clone()
    }

    pub fn set_without_load(&self, key: &Key, cause: Option<String>) {
        if let Some(entry) = self.state().clusters.get_mut(key) {
            entry.without_load = cause;
            entry.wake.notify_one();
        }
    }

    /// Replaces the asks from `namespace`, or all.
    pub fn set_asks_for_holds(&self, namespace: Option<&str>, mut asks: Asks) {
        let mut state = self.state();
        let before = std::mem::take(&mut state.asks_for_holds);
        let others =
            before.iter().filter(|(backup, _)| namespace.is_some_and(|own| backup.0 != own));
        asks.extend(others.map(|(backup, ask)| (backup.clone(), ask.clone())));
        for (backup, (cluster, _)) in before.iter().chain(&asks) {
            let has_changed = before.get(backup) != asks.get(backup);
            if let Some(entry) = state.clusters.get(cluster).filter(|_| has_changed) {
                entry.wake.notify_one();
            }
        }
        state.asks_for_holds = asks;
    }

    /// Ends when a cluster's spec is newer than that generation, or the cluster is gone.
    pub async fn edited(&self, key: &Key, generation: i64) {
        let changes = self.state().clusters.get(key).map(|entry| entry.generation.subscribe());
        if let Some(mut changes) = changes {
            changes.wait_for(|latest| *latest > generation).await.ok();
        }
    }

    /// Is notified when any of a cluster's facts changes.
    pub fn wake_of(&self, key: &Key) -> Arc<Notify> {
        self.state().clusters.entry(key.clone()).or_default().wake.clone()
    }

    /// Whether nodes, volumes and storage classes may be read. The chart grants those rights
    /// together.
    pub fn may_read_cluster_wide(&self) -> bool {
        self.state().nodes.is_some()
    }

    pub fn wake_all(&self) {
        self.state().clusters.values().for_each(|entry| entry.wake.notify_one());
    }

    pub fn put_cluster(&self, cluster: Arc<ClusterObject>, source: Source) {
        let mut state = self.state();
        let entry = state.clusters.entry(key_of(&cluster.metadata)).or_default();
        let is_news = match &entry.cluster {
            Some(known) => {
                source == Source::List || version(&known.metadata) < version(&cluster.metadata)
            }
            None => source != Source::Answer,
        };
        if is_news {
            // Every change starts a pass, except our own write of status.
            let is_status_only = entry.cluster.as_ref().is_some_and(|known| {
                (known.lifecycle(), &known.metadata.annotations)
                    == (cluster.lifecycle(), &cluster.metadata.annotations)
            });
            entry.generation.send_replace(cluster.lifecycle().generation);
            entry.cluster = Some(cluster);
            if source != Source::Answer || !is_status_only {
                entry.wake.notify_one();
            }
        }
    }

    pub fn remove_cluster(&self, key: &Key) {
        let mut state = self.state();
        state.clusters.entry(key.clone()).and_modify(|entry| {
            (entry.cluster, entry.link, entry.without_load) = (None, None, None)
        });
        state.prune(key);
    }

    pub fn put(&self, kind: Kind, object: &impl Fold, source: Source) {
        let meta = object.metadata();
        let Some((cluster, slot)) = Slot::of(kind, meta) else { return };
        let mut state = self.state();
        // An answer that is older than the watch is ignored. It could put a deleted object back
        // into the cache, and no later event would remove it.
        if !state.advance(kind, meta, source) {
            return;
        }
        let entry = state.clusters.entry((key_of(meta).0, cluster)).or_default();
        if source == Source::List
            || entry.versions.get(&slot).is_none_or(|known| *known < version(meta))
        {
            if object.fold(&slot, Arc::make_mut(&mut entry.objects)) {
                entry.wake.notify_one();
            }
            entry.versions.insert(slot, version(meta));
        }
    }

    pub fn remove(&self, kind: Kind, meta: &ObjectMeta) {
        let Some((cluster, slot)) = Slot::of(kind, meta) else { return };
        let (mut state, key) = (self.state(), (key_of(meta).0, cluster));
        state.advance(kind, meta, Source::Watch);
        if let Some(entry) = state.clusters.get_mut(&key)
            && entry.versions.get(&slot).is_some_and(|known| *known <= version(meta))
        {
            entry.clear(&slot);
        }
        state.prune(&key);
    }

    /// Forgets what a full list of `namespace`, or of all, did not show: its deletion was missed.
    pub fn retain(&self, kind: Kind, namespace: Option<&str>, listed: &BTreeSet<(Key, Slot)>) {
        let mut state = self.state();
        for (key, entry) in
            state.clusters.iter_mut().filter(|(key, _)| namespace.is_none_or(|name| key.0 == name))
        {
            let is_gone = |slot: &&Slot| {
                slot.kind() == kind && !listed.contains(&(key.clone(), (*slot).clone()))
            };
            for slot in entry.versions.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
                entry.clear(&slot);
            }
        }
        state.clusters.retain(|_, entry| !entry.is_unused());
    }

    /// Applies `change` to the nodes. It returns whether it changed anything.
    pub fn change_nodes(&self, change: impl FnOnce(&mut Nodes) -> bool) {
        if change(Arc::make_mut(self.state().nodes.get_or_insert_default())) {
            self.wake_all();
        }
    }

    pub fn put_node(&self, node: Node) {
        let is_known =
            self.state().nodes.as_ref().is_some_and(|nodes| nodes.get(&node.name) == Some(&node));
        if !is_known {
            self.change_nodes(|nodes| {
                nodes.insert(node.name.clone(), node);
                true
            });
        }
    }

    /// Applies `change` to the objects of a kind that we do not support.
    pub fn change_unsupported(&self, kind: &'static str, change: impl FnOnce(&mut BTreeSet<Key>)) {
        change(self.state().unsupported.entry(kind).or_default());
        self.wake_all();
    }

    /// The unsupported objects in a namespace, each as its kind and name.
    pub fn unsupported(&self, namespace: &str) -> BTreeSet<String> {
        let state = self.state();
        let all = state
            .unsupported
            .iter()
            .flat_map(|(kind, keys)| keys.iter().map(move |key| (kind, key)));
        all.filter(|(_, key)| key.0 == namespace)
            .map(|(kind, key)| format!("{kind} {}", key.1))
            .collect()
    }

    /// Sets or removes someone else's budget.
    pub fn set_foreign_budget(&self, (namespace, name): Key, budget: Option<Budget>) {
        let mut state = self.state();
        let budgets = state.foreign_budgets.entry(namespace.clone()).or_default();
        let before = match budget.clone() {
            Some(budget) => budgets.insert(name, budget),
            None => budgets.remove(&name),
        };
        if budgets.is_empty() {
            state.foreign_budgets.remove(&namespace);
        }
        if before != budget {
            state
                .clusters
                .iter()
                .filter(|(key, _)| key.0 == namespace)
                .for_each(|(_, entry)| entry.wake.notify_one());
        }
    }
}

impl State {
    /// Returns false for an answer that is no newer than what the watch has shown.
    fn advance(&mut self, kind: Kind, meta: &ObjectMeta, source: Source) -> bool {
        let watched =
            self.watched.entry((kind, meta.namespace.clone().unwrap_or_default())).or_default();
        if source == Source::Answer {
            return *watched < version(meta);
        }
        *watched = version(meta).max(*watched);
        true
    }

    fn prune(&mut self, key: &Key) {
        if self.clusters.get(key).is_some_and(Entry::is_unused) {
            self.clusters.remove(key);
        }
    }
}

impl Entry {
    fn clear(&mut self, slot: &Slot) {
        self.versions.remove(slot);
        slot.clear(Arc::make_mut(&mut self.objects));
        self.wake.notify_one();
    }

    fn is_unused(&self) -> bool {
        self.cluster.is_none() && self.versions.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::Pod;
    use nebula_crds::Component;
    use serde_json::json;

    use super::*;
    use crate::names::label;

    fn pod(version: u32) -> Pod {
        let labels = json!({ label::CLUSTER: "c", label::COMPONENT: "metad" });
        let metadata = json!({ "namespace": "n", "name": "c-metad-0", "labels": labels, "resourceVersion": version.to_string() });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    fn cached_version(cache: &Cache) -> Option<String> {
        let state = cache.state();
        let pod =
            state.clusters.values().next()?.objects.components[Component::Metad].pods.get(&0)?;
        Some(pod.identity.resource_version.clone())
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_own_write() {
        let cache = Cache::default();
        cache.put(Kind::Pod, &pod(9), Source::Answer);
        cache.put(Kind::Pod, &pod(7), Source::Watch);
        cache.remove(Kind::Pod, &pod(8).metadata);
        assert_eq!(cached_version(&cache).as_deref(), Some("9"));
    }

    #[test]
    fn a_new_version_alone_is_kept_and_starts_no_pass() {
        let cache = Cache::default();
        cache.put(Kind::Pod, &pod(7), Source::Watch);
        let wake = cache.wake_of(&("n".into(), "c".into()));
        let is_woken = || wake.notified().now_or_never().is_some();
        assert!(is_woken());

        cache.put(Kind::Pod, &pod(8), Source::Watch);
        assert_eq!((cached_version(&cache).as_deref(), is_woken()), (Some("8"), false));

        let mut successor = pod(9);
        successor.metadata.uid = Some("other".into());
        cache.put(Kind::Pod, &successor, Source::Watch);
        assert!(is_woken());
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let cache = Cache::default();
        cache.remove(Kind::Pod, &pod(8).metadata);
        cache.put(Kind::Pod, &pod(7), Source::Answer);
        assert_eq!(cached_version(&cache), None);
    }

    #[test]
    fn a_new_list_drops_what_was_deleted_during_the_gap() {
        let cache = Cache::default();
        cache.put(Kind::Pod, &pod(7), Source::Watch);
        cache.retain(Kind::Pod, Some("other"), &BTreeSet::new());
        assert!(cached_version(&cache).is_some());
        cache.retain(Kind::Pod, None, &BTreeSet::new());
        assert_eq!(cached_version(&cache), None);
    }
}
