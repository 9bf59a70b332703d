//! What matters of a StatefulSet.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Container};
use nebula_crds::Component;
use serde_json::Value;

use super::{
    Revision, SmallMap, annotation_of, claim, owner,
    pod::{daemon, flag, is_gated, port},
};
use crate::{
    desired::{ClaimTemplate, Layout},
    names::{METADS_FLAG, annotation, is_data_template, label, standard_labels},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub uid: String,
    pub owner: Option<String>,
    pub generation: i64,
    pub observed_generation: i64,
    pub terminating: bool,
    pub replicas: u32,
    pub revision: Revision,
    /// Empty while the template is the official operator's.
    pub template_hash: String,
    /// The restart hash of the saved last good template.
    pub last_good: Option<String>,
    pub gated: bool,
    /// What its selector has besides the standard labels. Only an adopted one has any.
    pub selector: SmallMap<String>,
    pub claims: Vec<ClaimTemplate>,
    pub thrift_port: Option<u16>,
    pub meta_addresses: Option<String>,
    pub data_path: Option<String>,
    /// The newest request to restart all its pods, by annotation or `kubectl rollout restart`.
    pub restart_timestamp: Option<String>,
    pub restart_ordinal: Option<String>,
    /// The revision that the official operator was rolling to. Read only for adoption.
    pub official_revision: Option<String>,
    /// The official operator's main container, and its digest of the flag file.
    pub official_daemon: Option<Box<(Container, String)>>,
    /// Whether its daemons ran as root under the official operator.
    pub ran_as_root: bool,
}

impl Workload {
    pub fn of(set: &StatefulSet, component: Component) -> Self {
        let meta = &set.metadata;
        let Some(spec) = &set.spec else { return Self::default() };
        let template = spec.template.metadata.clone().unwrap_or_default();
        let daemon = daemon(spec.template.spec.as_ref(), component);
        let status = set.status.as_ref();
        let official = annotation_of(&template, annotation::OFFICIAL_CONFIG_HASH);
        let user = daemon.and_then(|daemon| daemon.security_context.as_ref()?.run_as_user);
        let ran_as_root = annotation_of(meta, annotation::RAN_AS_ROOT).is_some()
            || (official.is_some() && user.is_none());
        let saved = annotation_of(meta, annotation::GOOD_TEMPLATE);
        let saved = saved.and_then(|json| serde_json::from_str::<Value>(&json).ok());
        let claims = spec.volume_claim_templates.iter().flatten().map(|template| ClaimTemplate {
            name: template.metadata.name.clone().unwrap_or_default(),
            bytes: claim::requested(template.spec.as_ref()),
            class: template.spec.as_ref().and_then(|spec| spec.storage_class_name.clone()),
        });
        let (revision, generation) =
            (Revision::of(&template, daemon), meta.generation.unwrap_or(0));
        // Only our present templates have `startup_flags`. In any other, the request was either met
        // by the official operator or ignored long ago, and must not restart pods on an upgrade.
        // The generation tells two requests within one second apart.
        let rollout_restart = annotation_of(&template, annotation::ROLLOUT_RESTART)
            .filter(|_| revision.startup_flags.is_some())
            .map(|time| format!("{time}/{generation}"));
        let cluster = meta.labels.as_ref().and_then(|labels| labels.get(label::CLUSTER));
        let standard = standard_labels(cluster.map_or("", String::as_str), component.name());
        let selector = spec.selector.match_labels.clone().into_iter().flatten();
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            owner: owner(meta),
            generation,
            observed_generation: status.and_then(|status| status.observed_generation).unwrap_or(0),
            terminating: meta.deletion_timestamp.is_some(),
            replicas: spec.replicas.and_then(|count| count.try_into().ok()).unwrap_or(0),
            revision,
            template_hash: annotation_of(&template, annotation::APPLIED).unwrap_or_default(),
            last_good: saved.and_then(|saved| {
                saved["metadata"]["annotations"][annotation::RESTART_HASH]
                    .as_str()
                    .map(str::to_owned)
            }),
            gated: is_gated(spec.template.spec.as_ref()),
            selector: selector.filter(|(key, value)| standard.get(key) != Some(value)).collect(),
            claims: claims.collect(),
            official_daemon: official
                .zip(daemon)
                .map(|(digest, daemon)| Box::new((daemon.clone(), digest))),
            ran_as_root,
            thrift_port: port(daemon, "thrift"),
            meta_addresses: flag(daemon, METADS_FLAG),
            data_path: flag(daemon, "--data_path="),
            restart_timestamp: rollout_restart
                .or_else(|| annotation_of(meta, annotation::RESTART_TIMESTAMP)),
            restart_ordinal: annotation_of(meta, annotation::RESTART_ORDINAL),
            official_revision: annotation_of(&template, annotation::OFFICIAL_CONFIG_HASH).map(
                |_| status.and_then(|status| status.update_revision.clone()).unwrap_or_default(),
            ),
        }
    }

    pub fn layout(&self) -> Layout {
        Layout {
            meta_addresses: self.meta_addresses.clone(),
            port: self.thrift_port,
            data_path: self.data_path.clone(),
            data_volumes: self.claims.iter().filter(|it| is_data_template(&it.name)).count(),
        }
    }

    /// Whether its controller has seen the latest change, and so makes pods from it.
    pub fn is_observed(&self) -> bool {
        self.observed_generation >= self.generation
    }
}
