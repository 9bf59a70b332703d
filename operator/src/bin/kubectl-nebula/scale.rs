//! `scale`.

use anyhow::{Context, Result, bail};
use nebula_crds::Component::{self, Graphd, Storaged};
use nebula_operator::live::fold::ClusterObject;
use serde_json::{Value, json};

use crate::{
    Exit,
    confirm::{self, Consent},
    kubernetes::{Cluster, Kubernetes, object_name},
    preview::{Forecast, preview},
};

#[derive(clap::Args)]
pub(crate) struct Counts {
    /// The number of storaged pods.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    storaged: Option<u32>,
    /// The number of graphd pods.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    graphd: Option<u32>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("count").args(["storaged", "graphd"]).required(true).multiple(true))]
pub(crate) struct Arguments {
    /// The cluster. Default: the only one in the namespace.
    #[arg(value_parser = object_name)]
    name: Option<String>,
    #[command(flatten)]
    counts: Counts,
    #[command(flatten)]
    consent: Consent,
}

impl Counts {
    fn given(&self) -> impl Iterator<Item = (Component, u32)> {
        let counts = [(Storaged, self.storaged), (Graphd, self.graphd)];
        counts.into_iter().filter_map(|(component, count)| Some((component, count?)))
    }

    pub(crate) async fn preview(
        &self,
        kubernetes: &Kubernetes,
        cluster: &Cluster,
    ) -> Result<Forecast> {
        let mut edited = cluster.whole.clone();
        for (component, count) in self.given() {
            edited.data["spec"][component.name()]["replicas"] = json!(count);
        }
        let names = &cluster.names;
        match ClusterObject::of(edited).parse() {
            Ok(wanted) => preview(kubernetes, Some(&cluster.read), wanted, |_| ()).await,
            Err(problem) => Ok(Forecast::invalid(&names.namespace, &names.cluster, problem)),
        }
    }
}

pub(crate) async fn run(kubernetes: &Kubernetes, arguments: Arguments) -> Result<Exit> {
    let Arguments { name, counts, consent } = arguments;
    let cluster = kubernetes.cluster(name.as_deref()).await?;
    if !confirm::show(&cluster, &counts.preview(kubernetes, &cluster).await?)? {
        return Ok(Exit::NeedsAPerson);
    }
    let present = |component: Component| &cluster.whole.data["spec"][component.name()]["replicas"];
    let changes: Vec<_> =
        counts.given().filter(|(component, count)| present(*component) != count).collect();
    if changes.is_empty() {
        return consent
            .follow(kubernetes, &cluster, &format!("{cluster} asks for that already."), &vec![])
            .await;
    }
    let words = changes
        .iter()
        .map(|(component, to)| format!("{component} from {} to {to}", present(*component)));
    let words = words.collect::<Vec<_>>().join(" and ");
    confirm::warn_of_gitops(&cluster);
    consent.ask(&format!("Scale {words}?"))?;

    // The plan that was agreed to holds only for the spec that it was made from.
    let meta = &cluster.whole.metadata;
    let mut patch = vec![
        json!({ "op": "test", "path": "/metadata/uid", "value": meta.uid }),
        json!({ "op": "test", "path": "/metadata/generation", "value": meta.generation }),
    ];
    patch.extend(changes.iter().map(|(component, count)| {
        json!({ "op": "add", "path": format!("/spec/{component}/replicas"), "value": count })
    }));
    if let Err(error) = kubernetes.patch(&cluster.path(), &Value::Array(patch)).await {
        let now = kubernetes.cluster(Some(&cluster.names.cluster)).await?;
        if error.code == 422 && now.whole.metadata.generation != meta.generation {
            bail!(
                "someone edited {cluster} meanwhile, so nothing was changed; run the command again"
            );
        }
        return Err(error).with_context(|| format!("cannot scale {cluster}"));
    }
    consent.follow(kubernetes, &cluster, &format!("Scaling {words}."), &vec![]).await
}
