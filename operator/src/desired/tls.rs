//! Which daemons use TLS.

use nebula_crds::{Component, NebulaClusterSpec};

pub(crate) fn uses_tls(spec: &NebulaClusterSpec, component: Component) -> bool {
    let flags = ["enable_ssl", "enable_meta_ssl", "enable_graph_ssl", "enable_storage_ssl"];
    flags.iter().any(|flag| spec.config(component).is_on(flag))
}

pub fn mounts_server_certificates(spec: &NebulaClusterSpec, component: Component) -> bool {
    uses_tls(spec, component)
        && spec.ssl_certs.as_ref().is_some_and(|c| c.auto_mount_server_certs == Some(true))
}

/// Whether metad's port speaks TLS.
pub(crate) fn talks_tls(spec: &NebulaClusterSpec) -> bool {
    ["enable_ssl", "enable_meta_ssl"].iter().any(|flag| spec.config(Component::Metad).is_on(flag))
}
