//! Carries out what a restore has decided.

use std::collections::BTreeMap;

use kube::ResourceExt;
use nebula_crds::Component::{self, Metad, Storaged};
use nebula_meta_client::{
    Failure, Host,
    proto::{Empty, RenameHostRequest, RenameZoneRequest},
};
use serde_json::{Value, json};

use super::{
    Ledger, Write,
    decide::{DESCRIBE, download_step},
    new_cluster::{mounts_of, pod_of},
};
use crate::{
    desired::{Desired, Restoring},
    facts::Membership,
    job::{Blueprint, Jobs, PodSecurity, Work},
    kind::Kind,
    live::{
        Link,
        api::{ApiError, cluster_path, clusters_path, collection},
        cache::Key,
        fold::{ClusterObject, Metadata},
    },
    names::{annotation, is_data_template},
    render,
    store::Member,
    transfer::Context,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Hindrance {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Metad(Failure),
}

pub(super) struct Writer<'a> {
    pub(super) context: &'a Context,
    pub(super) jobs: &'a Jobs<'a>,
    /// The new cluster's namespace and name.
    pub(super) key: &'a Key,
    /// The NebulaRestore's labels.
    pub(super) labels: BTreeMap<String, String>,
    pub(super) backup: String,
    pub(super) ledger: &'a Ledger,
    pub(super) cluster: Option<&'a ClusterObject>,
    pub(super) link: Option<&'a Link>,
    /// The claims that the restore has made.
    pub(super) claims: &'a [Metadata],
}

/// The claims of the pods to fill, by name.
pub(super) fn needed_claims(desired: &Desired, ledger: &Ledger) -> BTreeMap<String, Value> {
    let mut claims = BTreeMap::new();
    for (component, ordinal, _) in ledger.pods() {
        for template in &desired.components[component].claims {
            let mut claim = render::claim(desired, component, ordinal, template);
            // With this mark the storaged never starts under a catalogue that does not list it.
            if component == Storaged && is_data_template(&template.name) {
                claim["metadata"]["annotations"][annotation::MEMBERSHIP] =
                    json!(Membership::Joined.name());
            }
            claims.insert(desired.names.claim(&template.name, component, ordinal), claim);
        }
    }
    claims
}

impl Writer<'_> {
    pub(super) async fn make(&self, write: &Write) -> Result<(), Hindrance> {
        let (api, restore) = (&self.context.shared.api, self.jobs.runner.owner.1);
        let claims = collection(Kind::PersistentVolumeClaim, &self.key.0);
        let cluster = cluster_path(&self.key.0, &self.key.1);
        match (write, self.link) {
            (Write::Describe, _) => {
                let work = Work::Describe { backup: self.backup.clone() };
                let security = PodSecurity::of_new_pods(&self.context.shared.settings);
                self.jobs.create(Blueprint::new(DESCRIBE, work, security)).await?;
            }
            (Write::CreateCluster, _) => {
                drop(api.post(&clusters_path(&self.key.0), &self.new_cluster()).await?)
            }
            (Write::CreateClaim(name), Some(link)) => {
                let mut claim =
                    needed_claims(&link.desired, self.ledger).remove(name).unwrap_or_default();
                claim["metadata"]["annotations"][annotation::RESTORE] = json!(restore);
                api.post(&claims, &claim).await?;
            }
            (Write::Download(component, ordinal), Some(link)) => {
                self.jobs.create(self.download(&link.desired, *component, *ordinal)?).await?;
            }
            (Write::DeleteJob(step), _) => self.jobs.delete(step).await?,
            (Write::StartMetad, _) => self.set_restoring(Some(Restoring::Catalogue)).await?,
            (Write::RenameAndStart, Some(link)) => {
                self.rename(link).await.map_err(Hindrance::Metad)?;
                self.context.shared.check_lease()?;
                self.set_restoring(None).await?;
            }
            (Write::DeleteCluster, _) => {
                let version = self.cluster.and_then(|it| it.metadata.resource_version.as_ref());
                api.delete(&cluster, &json!({ "preconditions": { "resourceVersion": version } }))
                    .await?;
            }
            (Write::DeleteClaim(name), _) => {
                let uid = self
                    .claims
                    .iter()
                    .find(|claim| claim.name_any() == *name)
                    .and_then(ResourceExt::uid);
                api.delete(
                    &format!("{claims}/{name}"),
                    &json!({ "preconditions": { "uid": uid } }),
                )
                .await?;
            }
            (_, None) => {
                return Err(
                    ApiError { code: 0, message: "the cluster is not known yet".into() }.into()
                );
            }
        }
        Ok(())
    }

    /// It gets only the labels that this shard selects by. With the others, a GitOps tool would take
    /// it for one of its own objects, and prune it.
    fn new_cluster(&self) -> Value {
        let selected_by: Vec<_> = self.context.selector.split([',', '=', '!', ' ']).collect();
        let mut labels = self.labels.clone();
        labels.retain(|key, _| selected_by.contains(&key.as_str()));
        let annotations = json!({
            annotation::RESTORE: self.jobs.runner.owner.1,
            annotation::RESTORING: Restoring::Volumes.to_string(),
        });
        json!({
            "apiVersion": "apps.nebula-graph.io/v1alpha1",
            "kind": "NebulaCluster",
            "metadata": { "name": self.key.1, "labels": labels, "annotations": annotations },
            "spec": self.ledger.spec,
        })
    }

    async fn set_restoring(&self, stage: Option<Restoring>) -> Result<(), ApiError> {
        let patch = json!({ "metadata": {
            "uid": self.cluster.and_then(|cluster| cluster.metadata.uid.as_ref()),
            "annotations": { annotation::RESTORING: stage.map(|stage| stage.to_string()) },
        }});
        self.context
            .shared
            .api
            .patch(&cluster_path(&self.key.0, &self.key.1), &patch)
            .await
            .map(drop)
    }

    fn download(
        &self,
        desired: &Desired,
        component: Component,
        ordinal: u32,
    ) -> Result<Blueprint, ApiError> {
        let unfit = |cause: &dyn ToString| ApiError { code: 422, message: cause.to_string() };
        let template = pod_of(desired, component);
        let daemon = serde_json::from_value(template["spec"].clone()).map_err(|it| unfit(&it))?;
        let work = Work::Download {
            backup: self.backup.clone(),
            member: Member::name_of(component, ordinal),
        };
        let security = PodSecurity::like_daemon(&daemon, component);
        let mut job = Blueprint::new(download_step(component, ordinal), work, security);
        job.data = Some((
            mounts_of(desired, component).map_err(|it| unfit(&it))?,
            desired.names.pod(component, ordinal),
        ));
        job.place_like(&template);
        let zone = self.ledger.pods().find(|pod| (pod.0, pod.1) == (component, ordinal));
        if let Some(zone) = zone.and_then(|(.., member)| member.zone.clone()) {
            let required = desired.components[component].placement.required_nodes.as_ref();
            job.pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                render::zone_affinity(required, &[zone]);
        }
        Ok(job)
    }

    /// Each call does nothing if it has been made before.
    async fn rename(&self, Link { desired, meta }: &Link) -> Result<(), Failure> {
        let hosts = meta.get_topology(Empty {}).await?.hosts;
        for (from, to) in self.ledger.zones.clone().into_iter().filter(|(from, to)| from != to) {
            if hosts.iter().any(|host| host.zone.as_ref() == Some(&from)) {
                meta.rename_zone(RenameZoneRequest { from, to }).await?;
            }
        }
        for (_, ordinal, member) in self.ledger.pods().filter(|pod| pod.0 == Storaged) {
            let (name, port) = member.address.rsplit_once(':').unwrap_or_default();
            let from = Host::new(name, port.parse().unwrap_or_default());
            let to = desired.host(Storaged, ordinal);
            if from != to {
                let metad_http_port = desired.spec.http_port(Metad).into();
                meta.rename_host(RenameHostRequest {
                    from: Some(from),
                    to: Some(to),
                    metad_http_port,
                })
                .await?;
            }
        }
        // The listeners are the old cluster's, and the new one must not write to its indexes.
        meta.detach_text_search(Empty {}).await.map(drop)
    }
}
