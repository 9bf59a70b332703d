//! The settings that say where a daemon's data is, and under which name its peers know it.

use nebula_crds::{Component, NebulaClusterSpec};
use serde::{Deserialize, Serialize};

use super::flags;
use crate::names::Names;

/// Only the number of metads may change once a component has run. They are stored on its ConfigMap
/// as JSON, because a suspended cluster has no StatefulSet to compare the spec with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Layout {
    pub meta_addresses: Option<String>,
    pub port: Option<u16>,
    pub data_path: Option<String>,
    pub data_volumes: usize,
}

impl Layout {
    /// `None` for graphd, which keeps nothing.
    pub(super) fn of(
        spec: &NebulaClusterSpec,
        names: &Names,
        component: Component,
        metads: u32,
    ) -> Option<Self> {
        Some(Self {
            data_path: Some(flags::data_path(spec, component)?),
            meta_addresses: Some(names.meta_addresses(spec, metads)),
            port: Some(spec.thrift_port(component)),
            data_volumes: spec.data_claims(component).len(),
        })
    }

    pub fn metads(&self) -> Option<u32> {
        self.meta_addresses.as_deref().map(count_addresses)
    }

    pub fn cluster_domain(&self) -> Option<&str> {
        Some(self.meta_addresses.as_ref()?.split_once(".svc.")?.1.split_once(':')?.0)
    }
}

/// How many metads a value of `--meta_server_addrs` lists.
pub(crate) fn count_addresses(list: &str) -> u32 {
    list.split(',').count().try_into().unwrap_or(u32::MAX)
}
