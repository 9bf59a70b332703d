//! Reads the Secrets of `sslCerts`, by name only. Their contents reach no log, status or event.

use k8s_openapi::api::core::v1::Secret;
use nebula_crds::{Component, NebulaClusterSpec};
use nebula_meta_client::{Tls, TlsSettings};

use super::{Halt, api::Api};
use crate::{
    desired::{digest, mounts_server_certificates, talks_tls},
    names::is_object_name,
    plan::Reason,
};

#[derive(Clone, Default)]
pub(super) struct Certificates {
    /// How the operator talks to the daemons.
    pub(super) client: Option<Tls>,
    /// The digest of the certificates that are mounted in the daemons.
    pub(super) server_digest: Option<String>,
}

fn mounts_any(spec: &NebulaClusterSpec) -> bool {
    Component::ALL.into_iter().any(|component| mounts_server_certificates(spec, component))
}

pub(super) fn are_needed(spec: &NebulaClusterSpec) -> bool {
    talks_tls(spec) || mounts_any(spec)
}

pub(super) async fn read(
    api: &Api,
    namespace: &str,
    spec: &NebulaClusterSpec,
) -> Result<Certificates, Halt> {
    let mut certificates = Certificates::default();
    if !are_needed(spec) {
        return Ok(certificates);
    }
    let certs = spec.ssl_certs.clone().unwrap_or_default();
    let ca = secret(api, namespace, &certs.ca_secret).await?;
    let ca = ca.map(|ca| item(&ca, &certs.ca_cert, "ca.crt")).transpose()?;

    if mounts_any(spec) {
        let server = secret(api, namespace, &certs.server_secret)
            .await?
            .ok_or_else(|| unusable("set spec.sslCerts.serverSecret"))?;
        let clients = secret(api, namespace, &certs.client_ca_secret).await?;
        let clients =
            clients.map(|clients| item(&clients, &certs.client_ca_cert, "ca.crt")).transpose()?;
        let served = [
            item(&server, &certs.server_cert, "tls.crt")?,
            ca.clone().unwrap_or_default(),
            clients.unwrap_or_default(),
        ];
        certificates.server_digest = Some(digest(served.concat()));
    }
    if talks_tls(spec) {
        let insecure_skip_verify = certs.insecure_skip_verify == Some(true);
        let client = secret(api, namespace, &certs.client_secret).await?;
        let client_pem = client.map(|client| {
            Ok::<_, Halt>((
                item(&client, &certs.client_cert, "tls.crt")?,
                item(&client, &certs.client_key, "tls.key")?,
            ))
        });
        let settings = TlsSettings {
            ca_pem: ca
                .or(insecure_skip_verify.then(Vec::new))
                .ok_or_else(|| unusable("metad uses TLS, so set spec.sslCerts.caSecret"))?,
            client_pem: client_pem.transpose()?,
            server_name: certs.server_name.filter(|name| !name.is_empty()),
            insecure_skip_verify,
            all_ports: spec.config(Component::Metad).is_on("enable_ssl"),
        };
        certificates.client = Some(Tls::new(settings).map_err(|failure| {
            unusable(format!(
                "{failure}; correct the Secrets of spec.sslCerts.clientSecret and caSecret"
            ))
        })?);
    }
    Ok(certificates)
}

async fn secret(api: &Api, namespace: &str, name: &Option<String>) -> Result<Option<Secret>, Halt> {
    let Some(name) = name.as_deref().filter(|name| !name.is_empty()) else { return Ok(None) };
    if !is_object_name(name) {
        return Err(unusable(format!(
            "`{name}` is not the name of a Secret; correct spec.sslCerts"
        )));
    }
    let answer = api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await;
    answer.and_then(|answer| answer.parse()).map_err(|error| match error.is_transient() {
        true => error.into(),
        false => unusable(format!(
            "Secret {name} cannot be read ({error}); create it, or correct spec.sslCerts"
        )),
    })
}

fn item(secret: &Secret, key: &Option<String>, default: &str) -> Result<Vec<u8>, Halt> {
    let key = key.as_deref().filter(|key| !key.is_empty()).unwrap_or(default);
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    let item = secret.data.as_ref().and_then(|data| data.get(key)).map(|bytes| bytes.0.clone());
    item.ok_or_else(|| {
        unusable(format!("Secret {name} has no key `{key}`; add it, or correct spec.sslCerts"))
    })
}

fn unusable(problem: impl Into<String>) -> Halt {
    Halt::Unusable(Reason::CertificatesUnusable(problem.into()))
}
