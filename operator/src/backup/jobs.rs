//! Describes each Job of a backup.

use nebula_crds::Component::{self, Metad, Storaged};

use super::{Access, Ledger, Member, Step, read};
use crate::{
    desired::{Desired, talks_tls, text},
    facts::Objects,
    job::{Blueprint, Checkpoint, Daemon, TlsFiles, Work},
    live::{
        api::{Api, ApiError},
        cache::Key,
        fold::ClusterObject,
    },
    names::{label, pod_name},
    store,
    transfer::saved_spec,
};

pub(super) struct Blueprints<'a> {
    pub(super) api: &'a Api,
    pub(super) key: &'a Key,
    /// `None` once the cluster is gone.
    pub(super) cluster: Option<(&'a ClusterObject, &'a Desired)>,
    pub(super) objects: &'a Objects,
    pub(super) ledger: &'a Ledger,
    /// The backup's name in the store.
    pub(super) backup: &'a str,
}

impl Blueprints<'_> {
    /// `None` if something that the Job needs is not known in this pass.
    pub(super) async fn of(&self, step: Step) -> Result<Option<Blueprint>, ApiError> {
        let backup = self.backup.to_owned();
        let (work, member) = match step {
            Step::Check => (Work::Check, None),
            Step::Commit => (Work::Commit { backup }, None),
            Step::Delete => (Work::Delete { backup }, None),
            Step::Clean(member) => (Work::RemoveCheckpoints { backup }, Some(member)),
            Step::Upload(member) => {
                let name = store::Member::name_of(member.pod().0, member.pod().1);
                let volume = read::volume_of(self.objects, member);
                (Work::Upload { backup, member: name, volume }, Some(member))
            }
            Step::Checkpoint => {
                let Some(order) = self.checkpoint() else { return Ok(None) };
                let metad = Member::Metad(order.own_metad);
                (Work::Checkpoint(Box::new(order)), Some(metad))
            }
        };
        // Jobs with no data volume run as storaged does too, so that all can write to a store
        // that is a volume.
        let Some((metad, storaged)) = &self.ledger.access else { return Ok(None) };
        let recorded = if matches!(member, Some(Member::Metad(_))) { metad } else { storaged };
        let live = match member {
            Some(member) => self.live_access(member).await?,
            None => None,
        };
        let Access { mounts, security, pod } = live.clone().unwrap_or_else(|| recorded.clone());
        let mut job = Blueprint { pod, ..Blueprint::new(step.to_string(), work, security) };
        if let Some((component, ordinal)) = member.map(Member::pod) {
            let daemon = pod_name(&self.key.1, component, ordinal);
            // With no daemon, the volume alone decides on the node.
            if live.is_some() {
                job.place_beside(&daemon);
            }
            job.data = Some((mounts, daemon));
        }
        if let Some((_, desired)) = self.cluster.filter(|_| step == Step::Checkpoint) {
            // The cluster's network policies let these labels in, and no Service selects them.
            job.labels = desired.names.labels("");
            job.labels.remove(label::COMPONENT);
            job.certificates = desired.spec.ssl_certs.clone().filter(|_| talks_tls(&desired.spec));
        }
        Ok(Some(job))
    }

    /// Pods of one component can differ, in the middle of an update.
    async fn live_access(&self, member: Member) -> Result<Option<Access>, ApiError> {
        let Some((_, desired)) = self.cluster else { return Ok(None) };
        let pod = read::pod(self.api, self.key, member.pod()).await?;
        Ok(pod.and_then(|pod| read::access_of(&pod, member.pod().0, &desired.spec).ok()))
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        let (cluster, desired) = self.cluster?;
        let daemon = |component: Component, ordinal: u32| Daemon {
            ordinal,
            name: desired.names.host(component, ordinal),
            port: desired.spec.thrift_port(component),
            ip: self.objects.components[component].pods.get(&ordinal).and_then(|pod| pod.ip),
        };
        let ordinals = |component| {
            let pods = self.ledger.checkpoints.iter().map(|member| member.pod());
            pods.filter(move |pod| pod.0 == component).map(|pod| pod.1)
        };
        let (spec, warning) = saved_spec::filter(&cluster.spec_json());
        let certificates = desired.spec.ssl_certs.clone().unwrap_or_default();
        Some(Checkpoint {
            backup: self.backup.into(),
            spec,
            warnings: warning.into_iter().collect(),
            spaces: self.ledger.spaces.clone(),
            metads: (0..desired.metads.members).map(|it| daemon(Metad, it)).collect(),
            own_metad: ordinals(Metad).next()?,
            storageds: ordinals(Storaged).map(|it| daemon(Storaged, it)).collect(),
            storaged_data_paths: self.ledger.access.as_ref()?.1.mounts.0.len(),
            tls: talks_tls(&desired.spec).then(|| TlsFiles {
                has_client_certificate: text(&certificates.client_secret).is_some(),
                server_name: text(&certificates.server_name).map(str::to_owned),
                insecure_skip_verify: certificates.insecure_skip_verify == Some(true),
                all_ports: desired.spec.config(Metad).is_on("enable_ssl"),
            }),
        })
    }
}
