//! A valid spec, with everything that follows from it alone. It is built once for each change.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use jiff::Timestamp;
use kube::ResourceExt;
use nebula_crds::{Component, Invalid, NebulaCluster, NebulaClusterSpec};
use nebula_meta_client::Host;

use crate::{
    facts::ObjectKey,
    names::{Names, annotation},
    render::{self, ClaimTemplate, Placement, digest, flags},
};

/// The operator's own settings that shape a cluster.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_domain: String,
    /// Where the operator's pods run, for network policies.
    pub operator_namespace: String,
    pub adopt_all: bool,
    pub user_ids: UserIds,
}

/// Who picks the user and group ids of the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, clap::ValueEnum)]
#[strum(serialize_all = "lowercase")]
pub enum UserIds {
    /// The platform for new clusters on OpenShift, and otherwise the operator.
    // In `Settings` it remains only on OpenShift: elsewhere it has been replaced by `Fixed`.
    Auto,
    /// The operator: user 999 and group 998.
    Fixed,
    /// The platform, whose admission must add them.
    Platform,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_domain: "cluster.local".into(),
            operator_namespace: "nebula-system".into(),
            adopt_all: false,
            user_ids: UserIds::Fixed,
        }
    }
}

/// One value for each component.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PerComponent<T>([T; 3]);

impl<T> PerComponent<T> {
    pub fn from_fn(make: impl FnMut(Component) -> T) -> Self {
        Self(Component::ALL.map(make))
    }
}

impl<T> Index<Component> for PerComponent<T> {
    type Output = T;

    fn index(&self, component: Component) -> &T {
        &self.0[component as usize]
    }
}

impl<T> IndexMut<Component> for PerComponent<T> {
    fn index_mut(&mut self, component: Component) -> &mut T {
        &mut self.0[component as usize]
    }
}

#[derive(Debug)]
pub struct Desired {
    pub names: Names,
    pub uid: String,
    pub created: Timestamp,
    pub spec: NebulaClusterSpec,
    pub settings: Settings,
    pub certificates: Option<String>,
    pub zones: Vec<String>,
    pub adopt: bool,
    pub stop_jobs: bool,
    pub allowed_version: Option<String>,
    pub restart_timestamp: Option<String>,
    pub components: PerComponent<DesiredComponent>,
    /// The digest of each object that follows from the spec alone.
    pub objects: BTreeMap<ObjectKey, String>,
}

#[derive(Debug, Default)]
pub struct DesiredComponent {
    pub replicas: u32,
    pub restart_hash: String,
    pub placement_hash: String,
    pub startup_flags_hash: String,
    /// Unlike the three above, this changes with the operator's version.
    pub template_hash: String,
    pub flag_file_hash: String,
    pub placement: Placement,
    pub claims: Vec<ClaimTemplate>,
    /// The user's labels, less the standard ones.
    pub labels: BTreeMap<String, String>,
}

impl Desired {
    /// `certificates` is a digest of the server certificates, which daemons read only at start.
    pub fn new(
        cluster: &NebulaCluster,
        settings: &Settings,
        certificates: Option<&str>,
    ) -> Result<Self, Vec<Invalid>> {
        let (name, spec) = (cluster.name_any(), &cluster.spec);
        let mut faults = spec.validate(&name);
        faults.extend(flags::validate(spec));
        if !faults.is_empty() {
            return Err(faults);
        }
        let names = Names {
            namespace: cluster.namespace().unwrap_or_else(|| "default".into()),
            cluster: name,
            domain: settings.cluster_domain.clone(),
        };
        let annotated =
            |key| cluster.annotations().get(key).filter(|value| !value.is_empty()).cloned();
        let mut desired = Self {
            components: PerComponent::from_fn(|c| {
                DesiredComponent::new(spec, &names, c, certificates)
            }),
            names,
            uid: cluster.uid().unwrap_or_default(),
            created: cluster.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            spec: spec.clone(),
            settings: settings.clone(),
            certificates: certificates.map(str::to_owned),
            zones: spec.zones(),
            adopt: settings.adopt_all || annotated(annotation::ADOPT).as_deref() == Some("true"),
            stop_jobs: annotated(annotation::STOP_JOBS).as_deref() == Some("true"),
            allowed_version: annotated(annotation::ALLOW_VERSION),
            restart_timestamp: annotated(annotation::RESTART_TIMESTAMP),
            objects: BTreeMap::new(),
        };
        for component in Component::ALL {
            let template_hash = render::template_hash(&desired, component);
            desired.components[component].template_hash = template_hash;
        }
        let objects = render::fixed_objects(&desired, false);
        desired.objects =
            objects.into_iter().map(|(key, object)| (key, render::applied_hash(&object))).collect();
        Ok(desired)
    }

    /// The identity under which metad knows a pod.
    pub fn host(&self, component: Component, ordinal: u32) -> Host {
        Host::new(self.names.host(component, ordinal), self.spec.thrift_port(component))
    }

    /// Whether a component's pods are dealt over zones.
    pub fn is_zoned(&self, component: Component) -> bool {
        component != Component::Metad && !self.zones.is_empty()
    }
}

impl DesiredComponent {
    fn new(
        spec: &NebulaClusterSpec,
        names: &Names,
        component: Component,
        certificates: Option<&str>,
    ) -> Self {
        let placement = Placement::of(spec, component);
        let mut labels = spec.pods(component).labels.clone().unwrap_or_default();
        let standard = names.labels(component.name());
        labels.retain(|key, _| !standard.contains_key(key));
        Self {
            replicas: spec.replicas(component),
            restart_hash: render::restart_hash(spec, component, certificates),
            placement_hash: render::placement_hash(spec, component, &placement),
            startup_flags_hash: render::startup_flags_hash(spec, component),
            template_hash: String::new(),
            flag_file_hash: digest(flags::file(spec, component)),
            placement,
            claims: ClaimTemplate::all(spec, component),
            labels,
        }
    }
}
