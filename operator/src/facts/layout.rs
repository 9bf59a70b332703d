//! The settings that say where a daemon's data is, and under which name its peers know it.

use nebula_crds::Component;
use serde::{Deserialize, Serialize};

use super::Workload;
use crate::{
    desired::Desired,
    names::is_data_template,
    render::{ClaimTemplate, flags},
};

/// None of these may change once a component has run. They are stored on its ConfigMap as JSON,
/// because a suspended cluster has no StatefulSet to compare the spec with.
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
    pub fn wanted(desired: &Desired, component: Component) -> Option<Self> {
        let spec = &desired.spec;
        Some(Self {
            data_path: Some(flags::data_path(spec, component)?),
            meta_addresses: Some(desired.names.meta_addresses(spec)),
            port: Some(spec.thrift_port(component)),
            data_volumes: data_volumes(&desired.components[component].claims),
        })
    }

    pub fn of(workload: &Workload) -> Self {
        Self {
            meta_addresses: workload.meta_addresses.clone(),
            port: workload.thrift_port,
            data_path: workload.data_path.clone(),
            data_volumes: data_volumes(&workload.claims),
        }
    }

    pub fn metads(&self) -> Option<usize> {
        Some(self.meta_addresses.as_ref()?.split(',').count())
    }

    pub fn cluster_domain(&self) -> Option<&str> {
        Some(self.meta_addresses.as_ref()?.split_once(".svc.")?.1.split_once(':')?.0)
    }
}

fn data_volumes(claims: &[ClaimTemplate]) -> usize {
    claims.iter().filter(|claim| is_data_template(&claim.name)).count()
}
