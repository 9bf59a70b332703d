//! The pods that would get new volumes, and how much data each would copy from its peers.

use std::time::Duration;

use futures::{StreamExt, stream};
use nebula_crds::{
    Component::{self, Storaged},
    format_bytes,
};
use nebula_operator::{desired::Desired, facts::Observed, names::is_data_template, plan::Plan};
use serde::Serialize;
use serde_json::Value;

use crate::kubernetes::Kubernetes;

const READS_AT_ONCE: usize = 16;
/// A network policy can keep the API server from the pods, and then no answer comes.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize)]
pub(crate) struct Replacement {
    pub(super) pod: String,
    /// What it would copy.
    bytes: u64,
    /// If false, `bytes` is only the size of its data volumes.
    measured: bool,
}

impl Replacement {
    pub(super) fn describe(&self) -> String {
        let (pod, size) = (&self.pod, format_bytes(self.bytes));
        match (self.measured, self.bytes) {
            (_, 0) => format!("{pod}, with nothing to copy"),
            (true, _) => format!("{pod}, with {size} to copy"),
            (false, _) => format!("{pod}, with at most {size} to copy"),
        }
    }

    pub(super) fn is_a_guess(&self) -> bool {
        !self.measured && self.bytes > 0
    }
}

/// Lists the pods whose volumes `first` replaces, and puts their sizes into `seen`. A size that
/// cannot be read is put there as 0, so that the plan goes on.
pub(super) async fn measure(
    kubernetes: &Kubernetes,
    desired: &Desired,
    first: &Plan,
    seen: &mut Observed,
) -> Vec<Replacement> {
    let (status, mut replacements) = (seen.status.clone(), Vec::new());
    for component in Component::ALL {
        for &ordinal in &first.replaced[component] {
            let (pod, mut total) = (desired.names.pod(component, ordinal), None);
            if component == Storaged {
                let reads = status.storaged.spaces.iter().map(|space| async {
                    (space.id, space_size(kubernetes, desired, &pod, &space.name).await)
                });
                let sizes: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
                // A host does not know a space of which it has no partition.
                let known = sizes.iter().filter_map(|(_, size)| *size);
                total = known.reduce(u64::saturating_add).or(sizes.is_empty().then_some(0));
                let sizes = sizes.into_iter().map(|(id, it)| ((id, ordinal), it.unwrap_or(0)));
                seen.extra.sizes.extend(sizes);
            }
            let claims = seen.objects.components[component].claims_of(ordinal);
            let capacity = claims.filter(|it| is_data_template(it.0)).map(|it| it.1.capacity).sum();
            let (bytes, measured) = (total.unwrap_or(capacity), total.is_some());
            replacements.push(Replacement { pod, bytes, measured });
        }
    }
    replacements
}

/// Asks a storaged through the API server, which takes the right to get `pods/proxy`.
async fn space_size(
    kubernetes: &Kubernetes,
    desired: &Desired,
    pod: &str,
    space: &str,
) -> Option<u64> {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("space", space), ("property", "rocksdb.total-sst-files-size")])
        .finish();
    let (namespace, port) = (&desired.names.namespace, desired.spec.http_port(Storaged));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/rocksdb_property");
    let request = http::Request::get(format!("{path}?{query}")).body(Vec::new()).ok()?;
    let reply = tokio::time::timeout(PATIENCE, kubernetes.client.request::<Value>(request));
    // It has an entry for each data path.
    let reply = reply.await.ok()?.ok()?;
    let mut sizes = reply[0].as_object()?.values();
    sizes.try_fold(0u64, |sum, size| {
        sum.checked_add(size.as_u64().or_else(|| size.as_str()?.parse().ok())?)
    })
}
