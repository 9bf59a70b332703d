//! `restart` and `replace`. Each sets an annotation, and the operator picks the safe moment.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use nebula_crds::Component;
use nebula_operator::{
    facts::Objects,
    kind::Kind,
    live::{api::collection, fold::read_kind},
    names::{annotation, split_pod_name},
};
use serde_json::json;

use crate::{
    Exit,
    confirm::{self, Consent},
    kubernetes::{Cluster, Kubernetes, object_name},
    preview::preview,
    wait::Replaced,
};

#[derive(clap::Args)]
pub(crate) struct RestartArguments {
    /// A cluster, or one of its pods. Default: the only cluster in the namespace.
    #[arg(value_name = "NAME|POD", value_parser = object_name)]
    name: Option<String>,
    /// Restart only this component of the cluster.
    #[arg(short, long, value_parser = Component::ALL.map(Component::name))]
    component: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct ReplaceArguments {
    /// A storaged pod.
    #[arg(value_parser = object_name)]
    pod: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy)]
enum Request {
    Cluster,
    Component(Component),
    Pod(Component, u32),
    Rebuild(Component, u32),
}

impl Request {
    fn covers(self, component: Component, ordinal: u32) -> bool {
        match self {
            Self::Cluster => true,
            Self::Component(only) => component == only,
            Self::Pod(c, o) | Self::Rebuild(c, o) => (c, o) == (component, ordinal),
        }
    }

    /// What the operator will see of the request in the cluster's objects.
    fn show_in(self, objects: &mut Objects, stamp: &str) {
        for component in Component::ALL {
            let objects = &mut objects.components[component];
            if let (Self::Component(only), Some(workload)) = (self, &mut objects.workload)
                && only == component
            {
                workload.restart_timestamp = Some(stamp.into());
            }
            for (_, pod) in objects.pods.iter_mut().filter(|(o, _)| self.covers(component, **o)) {
                pod.restart_requested |= matches!(self, Self::Pod(..));
                pod.rebuild_requested |= matches!(self, Self::Rebuild(..));
            }
        }
    }
}

pub(crate) async fn restart(kubernetes: &Kubernetes, arguments: RestartArguments) -> Result<Exit> {
    let RestartArguments { name, component, consent } = arguments;
    let component = component.as_deref().and_then(Component::named);
    // A cluster may be named like a pod, and then it is the cluster that is meant.
    if let Some(name) = &name
        && let Some((cluster, of, ordinal)) = split_pod_name(name)
        && kubernetes.get(&kubernetes.namespace, name).await?.is_none()
    {
        ensure!(component.is_none(), "--component goes with a cluster's name, not with a pod's");
        let cluster = kubernetes.cluster(Some(cluster)).await?;
        return ask_for(kubernetes, &cluster, Request::Pod(of, ordinal), &consent).await;
    }
    let cluster = kubernetes.cluster(name.as_deref()).await?;
    ask_for(kubernetes, &cluster, component.map_or(Request::Cluster, Request::Component), &consent)
        .await
}

pub(crate) async fn replace(kubernetes: &Kubernetes, arguments: ReplaceArguments) -> Result<Exit> {
    let pod = &arguments.pod;
    let parts = split_pod_name(pod).filter(|(_, component, _)| *component != Component::Graphd);
    let (cluster, component, ordinal) = parts.with_context(|| {
        format!("{pod} is not a metad or storaged pod, such as nebula-storaged-2; only those can be rebuilt from their peers")
    })?;
    let cluster = kubernetes.cluster(Some(cluster)).await?;
    let is_member = component == Component::Metad
        || cluster.read.status.storaged.hosts.iter().any(|host| host.name == *pod);
    ensure!(is_member, "{pod} is not a host that metad knows, so there is nothing to rebuild");
    ask_for(kubernetes, &cluster, Request::Rebuild(component, ordinal), &arguments.consent).await
}

async fn ask_for(
    kubernetes: &Kubernetes,
    cluster: &Cluster,
    request: Request,
    consent: &Consent,
) -> Result<Exit> {
    let (names, stamp) = (&cluster.names, Timestamp::now().to_string());
    let mut wanted =
        cluster.read.parse().map_err(|problem| anyhow!("correct the spec first: {problem}"))?;
    let mut objects = Objects::default();
    read_kind::<core::Pod>(&kubernetes.api, names, Kind::Pod, &mut objects).await?;
    let mut replaced = Replaced::new();
    for component in Component::ALL {
        let staying = objects.components[component].pods.range(..wanted.spec.replicas(component));
        let covered = staying.filter(|(ordinal, _)| request.covers(component, **ordinal));
        replaced
            .extend(covered.map(|(ordinal, pod)| (component, *ordinal, pod.identity.uid.clone())));
    }

    let object =
        |kind, name: String| (format!("{}/{name}", collection(kind, &names.namespace)), name);
    let ((path, name), key, value) = match request {
        Request::Cluster => {
            wanted.annotations_mut().insert(annotation::RESTART_TIMESTAMP.into(), stamp.clone());
            ((cluster.path(), cluster.to_string()), annotation::RESTART_TIMESTAMP, stamp.as_str())
        }
        Request::Component(component) => (
            object(Kind::StatefulSet, names.workload(component)),
            annotation::RESTART_TIMESTAMP,
            stamp.as_str(),
        ),
        Request::Pod(component, ordinal) => {
            (object(Kind::Pod, names.pod(component, ordinal)), annotation::RESTART, "true")
        }
        Request::Rebuild(component, ordinal) => {
            (object(Kind::Pod, names.pod(component, ordinal)), annotation::REBUILD, "true")
        }
    };
    ensure!(!replaced.is_empty(), "{name} matches no pod that exists and is meant to stay");
    let forecast = preview(kubernetes, Some(&cluster.read), wanted, |objects| {
        request.show_in(objects, &stamp)
    });
    if !confirm::show(cluster, &forecast.await?)? {
        return Ok(Exit::NeedsAPerson);
    }
    let (question, done) = match request {
        Request::Rebuild(..) => (
            format!("Delete the volumes of {name} and refill it from its peers?"),
            format!("Asked the operator to rebuild {name}."),
        ),
        _ => (format!("Restart {name}?"), format!("Asked the operator to restart {name}.")),
    };
    consent.ask(&question)?;
    let patch = json!({ "metadata": { "annotations": { key: value } } });
    kubernetes.patch(&path, &patch).await.with_context(|| format!("cannot annotate {name}"))?;
    consent.follow(kubernetes, cluster, &done, &replaced).await
}
