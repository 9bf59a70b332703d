//! Runs the controllers of backups, schedules and restores, once their CRDs are installed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, select_all},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        predicates, reflector,
        watcher::{self, Event},
    },
};
use nebula_crds::BACKUP_CATEGORY;
use tokio::sync::watch;
use tracing::Instrument;

use super::{
    Metrics, Options,
    backup_summary::Summary,
    optional::{Feature, RETRY, crd_is_missing},
    watches::{PAGE_SIZE, Scope, Syncing, follow},
};
use crate::{
    backup,
    live::{
        Shared,
        api::ApiError,
        cache::{Key, key_of},
    },
    restore, schedule,
    transfer::Context,
};

const GROUP: &str = "apps.nebula-graph.io";
const KINDS: [&str; 3] = [backup::KIND, schedule::KIND, restore::KIND];
const FEATURE: Feature = Feature { name: "backups", group: GROUP, kinds: &KINDS };
/// How many objects of one kind have a pass at once.
const PASSES_AT_ONCE: u16 = 16;

type Pass = for<'a> fn(&'a Context, &'a Key) -> BoxFuture<'a, Result<Option<Duration>, ApiError>>;

/// Never returns, unless a watch ends. `syncing` is dropped once it is known which backups ask for a
/// cluster to be held still. `synced` turns true when all the other caches are full too.
pub(super) async fn run(
    scopes: Vec<Scope<'_>>,
    options: &Options,
    (shared, metrics): (&Arc<Shared>, &Metrics),
    syncing: Syncing,
    mut synced: watch::Receiver<bool>,
) {
    let mut syncing = Some(syncing);
    let check = || check(&scopes, shared);
    let image = FEATURE.wait_until_on(&scopes, check, || drop(syncing.take())).await;
    let selector = options.selection.selector.clone();
    let context = Arc::new(Context { shared: shared.clone(), image, selector });
    let mut all: Vec<BoxFuture<'_, ()>> = Vec::new();
    for scope in &scopes {
        all.push(summarise(*scope, metrics, syncing.clone()).boxed());
    }
    drop(syncing);
    let controllers = async {
        synced.wait_for(|synced| *synced).await.ok();
        let each = scopes.iter().flat_map(|scope| {
            [
                control(*scope, backup::KIND, "", &context, backup::is_at_rest, |context, key| {
                    backup::pass(context, key).boxed()
                }),
                control(
                    *scope,
                    schedule::KIND,
                    "",
                    &context,
                    |_| false,
                    |context, key| schedule::pass(context, key).boxed(),
                ),
                // A restore has no cluster yet whose shard could act on it, so its own labels count.
                control(
                    *scope,
                    restore::KIND,
                    &context.selector,
                    &context,
                    restore::is_at_rest,
                    |context, key| restore::pass(context, key).boxed(),
                ),
            ]
        });
        select_all(each.collect::<Vec<_>>()).await;
    };
    all.push(controllers.boxed());
    select_all(all).await;
}

/// The image of the Jobs, or why backups stay off.
async fn check(scopes: &[Scope<'_>], shared: &Shared) -> Result<String, ApiError> {
    let api = &shared.api;
    let kinds: APIResourceList = api.get(&format!("/apis/{GROUP}/v1alpha1")).await?.parse()?;
    for kind in KINDS {
        let mut ours = kinds
            .resources
            .iter()
            .filter(|it| it.categories.iter().flatten().any(|it| it == BACKUP_CATEGORY));
        if !ours.any(|resource| resource.kind == kind) {
            return Err(crd_is_missing(kind));
        }
    }
    for scope in scopes {
        let within = scope.namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        api.get(&format!("/apis/{GROUP}/v1alpha1{within}/nebulabackups?limit=1")).await?;
        // The roles of an earlier release allow that, and not this.
        api.get(&format!("/apis/batch/v1{within}/jobs?limit=1")).await?;
    }
    shared.job_image.image(api).await
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1alpha1", kind))
}

/// Tells the cluster controller which backups ask for a hold, and keeps the metrics of backups.
async fn summarise(scope: Scope<'_>, metrics: &Metrics, syncing: Option<Syncing>) {
    let (mut known, mut listed) = (BTreeMap::new(), BTreeMap::new());
    follow(scope.api::<DynamicObject>(&resource(backup::KIND)), "", syncing, |event| {
        match event {
            Event::Init => return listed.clear(),
            Event::InitApply(it) => {
                return drop(listed.insert(key_of(&it.metadata), Summary::of(&it)));
            }
            Event::InitDone => known = std::mem::take(&mut listed),
            Event::Apply(it) => drop(known.insert(key_of(&it.metadata), Summary::of(&it))),
            Event::Delete(it) => drop(known.remove(&key_of(&it.metadata))),
        }
        let asks = known.iter().filter_map(|(key, summary)| Some((key.clone(), summary.ask()?)));
        scope.cache.set_asks_for_holds(scope.namespace, asks.collect());
        metrics.set_backups(scope.namespace, &known);
    })
    .await;
}

/// A pass reads its object anew, and asks for its next one. So only an edit or a deletion starts one.
fn control(
    scope: Scope<'_>,
    kind: &'static str,
    selector: &str,
    context: &Arc<Context>,
    is_at_rest: fn(&DynamicObject) -> bool,
    pass: Pass,
) -> BoxFuture<'static, ()> {
    let writer = reflector::store::Writer::new(resource(kind));
    let (reader, config) =
        (writer.as_reader(), watcher::Config::default().labels(selector).page_size(PAGE_SIZE));
    let edits = watcher::watcher(scope.api::<DynamicObject>(&resource(kind)), config)
        .default_backoff()
        .modify(move |object| {
            // A schedule keeps hundreds of backups, and a pass needs only their names.
            object.data = is_at_rest(object).into();
            (object.metadata.managed_fields, object.metadata.annotations) = (None, None);
        })
        .reflect(writer)
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let reconcile = move |object: Arc<DynamicObject>, context: Arc<Context>| {
        let key = key_of(&object.metadata);
        let span = tracing::error_span!("object", object = format!("{kind} {}/{}", key.0, key.1));
        let next = async move {
            let next = if object.data == true { None } else { pass(&context, &key).await? };
            Ok::<_, ApiError>(next.map_or_else(Action::await_change, Action::requeue))
        };
        next.instrument(span)
    };
    let retry = move |object: Arc<DynamicObject>, error: &ApiError, _| {
        let (namespace, name) = key_of(&object.metadata);
        // Someone has written an object meanwhile, which is usual.
        if error.code != 409 {
            tracing::warn!(
                "the pass over {kind} {namespace}/{name} failed, and is tried again: {error}"
            );
        }
        Action::requeue(if error.code == 409 { RETRY / 8 } else { RETRY })
    };
    Controller::for_stream_with(edits, reader, resource(kind))
        .with_config(Config::default().concurrency(PASSES_AT_ONCE))
        .run(reconcile, retry, context.clone())
        .for_each(|_| std::future::ready(()))
        .boxed()
}
