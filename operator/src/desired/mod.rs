//! A valid spec, with everything that follows from it alone. It is built once for each change.

mod claims;
pub mod flags;
mod layout;
mod metads;
mod placement;
mod revision;
mod settings;
mod tls;

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

pub use claims::ClaimTemplate;
use jiff::Timestamp;
use kube::ResourceExt;
pub use layout::Layout;
pub(crate) use layout::count_addresses;
pub use metads::MetadGroup;
use nebula_crds::{Component, Invalid, NebulaCluster, NebulaClusterSpec};
use nebula_meta_client::Host;
pub use placement::Placement;
pub(crate) use placement::scheduler;
pub use revision::digest;
pub use settings::{RunAs, Settings, UserIds};
pub use tls::mounts_server_certificates;
pub(crate) use tls::{talks_tls, uses_tls};

use crate::{
    kind::ObjectKey,
    names::{Names, annotation},
};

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

/// What a restore is still at work on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Restoring {
    /// The volumes are being filled, so no daemon may run.
    Volumes,
    /// The hosts are being renamed, so only metad may run. A storaged erases every partition that
    /// the catalogue does not list under its name.
    Catalogue,
}

impl Restoring {
    /// From the annotation. A value that we do not know must not let a daemon start.
    pub fn of(value: Option<&String>) -> Option<Self> {
        value.filter(|value| !value.is_empty()).map(|value| value.parse().unwrap_or(Self::Volumes))
    }
}

#[derive(Clone, Debug)]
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
    pub restoring: Option<Restoring>,
    pub allowed_version: Option<String>,
    pub restart_timestamp: Option<String>,
    /// The metads that should run now. It differs from the spec while their number changes.
    pub metads: MetadGroup,
    pub components: PerComponent<DesiredComponent>,
    /// The digest of each object that follows from the spec alone.
    pub objects: BTreeMap<ObjectKey, String>,
}

#[derive(Clone, Debug, Default)]
pub struct DesiredComponent {
    pub replicas: u32,
    /// How many metads its daemons are told of.
    pub metads: u32,
    pub restart_hash: String,
    pub placement_hash: String,
    pub startup_flags_hash: String,
    /// Unlike the three above, this changes with the operator's version.
    pub template_hash: String,
    pub flag_file_hash: String,
    pub layout: Option<Layout>,
    pub placement: Placement,
    pub claims: Vec<ClaimTemplate>,
    /// The user's labels, less the standard ones.
    pub labels: BTreeMap<String, String>,
}

impl Desired {
    /// `certificates` is a digest of the server certificates, which daemons read only at start. This
    /// leaves the digests of rendered objects empty, so callers use `render::prepare`.
    pub(crate) fn unrendered(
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
        Ok(Self {
            components: PerComponent::from_fn(|c| {
                DesiredComponent::new(spec, &names, c, certificates)
            }),
            metads: MetadGroup::of(spec.replicas(Component::Metad)),
            names,
            uid: cluster.uid().unwrap_or_default(),
            created: cluster.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            spec: spec.clone(),
            settings: settings.clone(),
            certificates: certificates.map(str::to_owned),
            zones: spec.zones(),
            adopt: settings.adopt_all || annotated(annotation::ADOPT).as_deref() == Some("true"),
            stop_jobs: annotated(annotation::STOP_JOBS).as_deref() == Some("true"),
            restoring: Restoring::of(cluster.annotations().get(annotation::RESTORING)),
            allowed_version: annotated(annotation::ALLOW_VERSION),
            restart_timestamp: annotated(annotation::RESTART_TIMESTAMP),
            objects: BTreeMap::new(),
        })
    }

    /// The same at one step of a change to the number of metads. `listed` is how many metads each
    /// component is told of. This leaves the templates' digests as they were.
    pub(crate) fn at_step(&self, group: MetadGroup, listed: &PerComponent<u32>) -> Self {
        let mut desired = Self { metads: group, ..self.clone() };
        desired.components[Component::Metad].replicas = group.members;
        for component in Component::ALL {
            let wanted = &mut desired.components[component];
            wanted.metads = listed[component];
            wanted.layout = Layout::of(&self.spec, &self.names, component, wanted.metads);
        }
        desired
    }

    /// The value of `--meta_server_addrs` for a component's daemons.
    pub fn meta_addresses(&self, component: Component) -> String {
        self.names.meta_addresses(&self.spec, self.components[component].metads)
    }

    /// The identity under which metad knows a pod.
    pub fn host(&self, component: Component, ordinal: u32) -> Host {
        Host::new(self.names.host(component, ordinal), self.spec.thrift_port(component))
    }

    /// Whether a component's pods are assigned to zones.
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
        let (placement, metads) = (Placement::of(spec, component), spec.replicas(Component::Metad));
        let mut labels = spec.pods(component).labels.clone().unwrap_or_default();
        let standard = names.labels(component.name());
        labels.retain(|key, _| !standard.contains_key(key));
        Self {
            replicas: spec.replicas(component),
            metads,
            restart_hash: revision::restart_hash(spec, component, certificates),
            placement_hash: revision::placement_hash(spec, component, &placement),
            startup_flags_hash: revision::startup_flags_hash(spec, component),
            template_hash: String::new(),
            flag_file_hash: digest(flags::file(spec, component)),
            layout: Layout::of(spec, names, component, metads),
            placement,
            claims: ClaimTemplate::all(spec, component),
            labels,
        }
    }
}

/// Charts and Go clients write `""` for "not set".
pub(crate) fn text(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}
