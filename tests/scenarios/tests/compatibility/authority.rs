//! Certificates for one story, and the Secrets that hold them.

use anyhow::Result;
use nebula_scenarios::Stage;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// The content of a Secret with a new certificate and its key.
    pub(crate) fn issue(&self, names: &[&str]) -> Result<Value> {
        let key = KeyPair::generate()?;
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let certificate = CertificateParams::new(names)?.signed_by(&key, &self.0)?;
        Ok(json!({ "tls.crt": certificate.pem(), "tls.key": key.serialize_pem() }))
    }
}

/// The content of a Secret that trusts these authorities.
pub(crate) fn bundle(authorities: &[&Authority]) -> Value {
    json!({ "ca.crt": authorities.iter().map(|authority| authority.0.pem()).collect::<String>() })
}

pub(crate) async fn put_secret(stage: &Stage, name: &str, content: &Value) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": name, "namespace": "default" },
        "stringData": content,
    });
    stage.apply(&secret).await
}
