//! Runs the controller of NebulaAutoscalers, once their CRD is installed.

use std::{fmt::Debug, hash::Hash, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{ready, select_all},
    stream::BoxStream,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{ObjectRef, Store, store::Writer},
        watcher,
    },
};
use nebula_crds::{NebulaAutoscaler, NebulaCluster};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tracing::Instrument;

use super::{
    optional::{Feature, RETRY, crd_is_missing},
    watches::{Namespaced, PAGE_SIZE, Scope},
};
use crate::{
    autoscaler::{Autoscaler, Facts, GROUP, Hpa, KIND, Passes, Target, cluster_of, target_of},
    live::{
        Shared,
        api::{Api, ApiError},
        cache::key_of,
    },
};

const FEATURE: Feature = Feature { name: "autoscalers", group: GROUP, kinds: &[KIND] };

/// Never returns, unless a watch ends.
pub(super) async fn run(scopes: Vec<Scope<'_>>, shared: &Arc<Shared>) {
    FEATURE.wait_until_on(&scopes, || check(&scopes, &shared.api), || ()).await;
    let passes = Arc::new(Passes::new(shared.clone()));
    select_all(scopes.iter().map(|scope| control(*scope, passes.clone()).boxed())).await;
}

/// The official operator's CRD serves as well as ours.
async fn check(scopes: &[Scope<'_>], api: &Api) -> Result<(), ApiError> {
    let kinds = match api.get(&format!("/apis/{GROUP}/v1alpha1")).await {
        Err(ApiError { code: 404, .. }) => APIResourceList::default(),
        answer => answer?.parse()?,
    };
    if !kinds.resources.iter().any(|it| it.name == "nebulaautoscalers/status") {
        return Err(crd_is_missing(KIND));
    }
    for scope in scopes {
        // The roles of an earlier release do not allow this.
        api.get(&format!("{}?limit=1", Hpa::url_path(&(), scope.namespace))).await?;
    }
    Ok(())
}

/// A store of the objects as `trim` leaves them, and their changes. Polling those fills the store.
fn watch<K>(
    scope: Scope<'_>,
    resource: K::DynamicType,
    trim: fn(&mut K),
) -> (Store<K>, BoxStream<'static, Result<K, watcher::Error>>)
where
    K: Namespaced + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let events = watcher::watcher(scope.api::<K>(&resource), config).default_backoff();
    let events = events.modify(move |object| {
        object.meta_mut().managed_fields = None;
        trim(object);
    });
    let writer = Writer::new(resource);
    (writer.as_reader(), events.reflect(writer).touched_objects().boxed())
}

fn beside<K>(autoscaler: &Autoscaler, store: &Store<K>) -> Vec<Arc<K>>
where
    K: Resource + Clone,
    K::DynamicType: Clone + Eq + Hash,
{
    let mut objects = store.state();
    objects.retain(|it| it.meta().namespace == autoscaler.metadata.namespace);
    objects
}

async fn control(scope: Scope<'_>, passes: Arc<Passes>) {
    let resource = ApiResource::erase::<NebulaAutoscaler>(&());
    let of_clusters = ApiResource::erase::<NebulaCluster>(&());
    let (autoscalers, mut edits) = watch::<Autoscaler>(scope, resource.clone(), |_| ());
    // Everybody's HPAs report all the time, so they are watched only once there is a need.
    let first = edits.by_ref().filter(|edit| ready(edit.is_ok())).next().await;
    let edits = futures::stream::iter(first).chain(edits);

    let (hpas, hpa_changes) = watch::<Hpa>(scope, (), |hpa| {
        if target_of(hpa).is_none() {
            (hpa.metadata.annotations, hpa.spec, hpa.status) = (None, None, None);
        }
    });
    // With no selector, unlike the cluster controller's watch: another shard's cluster is not missing.
    let (clusters, cluster_changes) = watch::<DynamicObject>(scope, of_clusters.clone(), |it| {
        (it.data, it.metadata.annotations) = (json!(Target::of(it)), None);
    });

    let (all, kind) = (autoscalers.clone(), resource.clone());
    let those_of = move |namespace: Option<String>, cluster: Option<&str>| {
        let mut all = all.state();
        all.retain(|it| it.metadata.namespace == namespace && Some(cluster_of(it)) == cluster);
        all.iter().map(|it| ObjectRef::from_obj_with(&**it, kind.clone())).collect::<Vec<_>>()
    };
    let those_of_cluster = those_of.clone();
    let controller = Controller::for_stream_with(edits, autoscalers.clone(), resource)
        .watches_stream(hpa_changes, move |hpa| those_of(hpa.namespace(), target_of(&hpa)))
        .watches_stream_with(
            cluster_changes,
            move |it| those_of_cluster(it.namespace(), it.metadata.name.as_deref()),
            of_clusters.clone(),
        );

    let stores = Arc::new((autoscalers, hpas, clusters));
    let reconcile = move |autoscaler: Arc<Autoscaler>, passes: Arc<Passes>| {
        let (stores, (namespace, name)) = (stores.clone(), key_of(&autoscaler.metadata));
        let span = tracing::error_span!("object", object = format!("{KIND} {namespace}/{name}"));
        let cluster = ObjectRef::new_with(cluster_of(&autoscaler), of_clusters.clone());
        let pass = async move {
            let (autoscalers, hpas, clusters) = &*stores;
            // Until then, an object that is not listed yet would be taken for a missing one.
            hpas.wait_until_ready().await.and(clusters.wait_until_ready().await).ok();
            let cluster = clusters.get(&cluster.within(&namespace));
            let facts = Facts {
                cluster: cluster.and_then(|it| Target::deserialize(&it.data).ok()),
                autoscalers: beside(&autoscaler, autoscalers),
                hpas: beside(&autoscaler, hpas),
                autoscaler,
            };
            passes.run(&facts).await.map(Action::requeue).inspect_err(|error| {
                // A store that lags behind a write gives these two, which is usual.
                if !matches!(error.code, 404 | 409) {
                    tracing::warn!("the pass failed, and is tried again: {error}");
                }
            })
        };
        pass.instrument(span)
    };
    let retry = |_, _: &ApiError, _| Action::requeue(RETRY);
    controller.run(reconcile, retry, passes).for_each(|_| ready(())).await;
}
