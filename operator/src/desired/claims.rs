//! The volume claims that each pod of a component gets.

use nebula_crds::{Component, NebulaClusterSpec, StorageClaim, format_bytes, parse_quantity};

use super::text;
use crate::names::data_template;

/// It is stored as JSON, in a claim's `made-for` annotation.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ClaimTemplate {
    pub name: String,
    pub bytes: u64,
    pub class: Option<String>,
}

impl ClaimTemplate {
    pub fn all(spec: &NebulaClusterSpec, component: Component) -> Vec<Self> {
        let of = |name, claim: &StorageClaim| Self {
            name,
            bytes: claim.bytes().unwrap_or(0),
            class: text(&claim.storage_class_name).map(str::to_owned),
        };
        let data = spec.data_claims(component).iter().enumerate();
        let log = spec.daemon(component).log_volume_claim.iter();
        let dumps = spec.coredump_preservation.iter().flat_map(|dumps| &dumps.volume_specs);
        data.map(|(index, claim)| of(data_template(component, index), claim))
            .chain(log.map(|claim| of(format!("{component}-log"), claim)))
            .chain(dumps.map(|claim| of(format!("{component}-coredump"), claim)))
            .collect()
    }

    /// The size, exactly, and with a unit where one fits.
    pub fn quantity(&self) -> String {
        let short = format_bytes(self.bytes);
        let exact = parse_quantity(&short) == Some(u128::from(self.bytes) * 1000);
        if exact { short } else { self.bytes.to_string() }
    }
}
