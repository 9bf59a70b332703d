//! Claims, volumes and mounts.

use nebula_crds::{Component, SslCerts};
use serde_json::{Value, json};

use super::without_nulls;
use crate::{
    desired::{ClaimTemplate, Desired, mounts_server_certificates, text},
    names::{
        HOME, annotation, data_folder, data_template, flag_file, flag_file_of, is_data_template,
    },
};

pub(super) fn claim_template(
    desired: &Desired,
    component: Component,
    template: &ClaimTemplate,
) -> Value {
    let labels = Some(&desired.components[component].labels).filter(|labels| !labels.is_empty());
    json!({
        "metadata": {
            "name": template.name,
            "labels": labels,
            "annotations": labels.map(|labels| json!({ annotation::LABELS: json!(labels).to_string() })),
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": template.class,
            "resources": { "requests": { "storage": template.quantity() } },
        },
    })
}

/// One pod's claim, as the StatefulSet's controller would make it from an up-to-date template.
pub fn claim(
    desired: &Desired,
    component: Component,
    ordinal: u32,
    template: &ClaimTemplate,
) -> Value {
    let mut claim = claim_template(desired, component, template);
    claim["apiVersion"] = json!("v1");
    claim["kind"] = json!("PersistentVolumeClaim");
    claim["metadata"]["name"] = json!(desired.names.claim(&template.name, component, ordinal));
    for (key, value) in desired.names.labels(component.name()) {
        claim["metadata"]["labels"][key] = json!(value);
    }
    without_nulls(claim)
}

/// The volumes and mounts that give a client of the daemons its certificates in `folder`.
pub(crate) fn client_certificates(certs: &SslCerts, folder: &str) -> (Vec<Value>, Vec<Value>) {
    let Mounts { volumes, mounts } = Mounts::of_client(certs, folder);
    (volumes, mounts)
}

/// A pod's volumes, and one container's mounts of them.
#[derive(Default)]
pub(super) struct Mounts {
    pub(super) volumes: Vec<Value>,
    pub(super) mounts: Vec<Value>,
}

impl Mounts {
    /// What the daemon needs. `claims` are the StatefulSet's, which may lag the spec's.
    pub(super) fn of_daemon(
        desired: &Desired,
        component: Component,
        claims: &[ClaimTemplate],
    ) -> Self {
        let (spec, mut all) = (&desired.spec, Self::default());
        if component != Component::Graphd {
            for index in 0..spec.data_claims(component).len().max(1) {
                all.folder(&data_template(component, index), &data_folder(index), claims);
            }
        }
        // The image's folders belong to root, and the daemon runs as another user, so each one that
        // it writes to is a volume.
        all.folder(&format!("{component}-log"), "logs", claims);
        all.folder("pids", "pids", claims);
        if spec.coredump_preservation.is_some() {
            all.folder(&format!("{component}-coredump"), "coredump", claims);
        }

        let (name, file) = (desired.names.workload(component), flag_file(component));
        let key = flag_file_of(&desired.components[component].restart_hash);
        all.volumes.push(json!({ "name": name, "configMap": { "name": name, "items": [{ "key": key, "path": file }] } }));
        all.mounts.push(
            json!({ "name": name, "mountPath": format!("{HOME}/etc/{file}"), "subPath": file }),
        );

        if let Some(certs) =
            spec.ssl_certs.as_ref().filter(|_| mounts_server_certificates(spec, component))
        {
            let folder = format!("{HOME}/certs");
            all.secret(
                "server-crt",
                &certs.server_secret,
                key_or(&certs.server_cert, "tls.crt"),
                &folder,
                "server.crt",
            );
            all.secret(
                "server-key",
                &certs.server_secret,
                key_or(&certs.server_key, "tls.key"),
                &folder,
                "server.key",
            );
            all.secret(
                "ca-crt",
                &certs.ca_secret,
                key_or(&certs.ca_cert, "ca.crt"),
                &folder,
                "ca.crt",
            );
            let key = key_or(&certs.client_ca_cert, "ca.crt");
            all.secret(
                "server-client-ca-crt",
                &certs.client_ca_secret,
                key,
                &folder,
                "client-ca.crt",
            );
        }
        if let Some(license) = spec.metad.license.as_ref().filter(|_| component == Component::Metad)
        {
            let key = key_or(&license.license_key, "nebula.license");
            all.secret("nebula-license", &license.secret_name, key, HOME, "nebula.license");
        }
        all
    }

    /// What a client of the daemons needs for TLS.
    pub(super) fn of_client(certs: &SslCerts, folder: &str) -> Self {
        let mut all = Self::default();
        all.secret(
            "client-crt",
            &certs.client_secret,
            key_or(&certs.client_cert, "tls.crt"),
            folder,
            "client.crt",
        );
        all.secret(
            "client-key",
            &certs.client_secret,
            key_or(&certs.client_key, "tls.key"),
            folder,
            "client.key",
        );
        all.secret(
            "client-ca-crt",
            &certs.ca_secret,
            key_or(&certs.ca_cert, "ca.crt"),
            folder,
            "ca.crt",
        );
        all
    }

    /// The names of the `emptyDir` volumes whose loss does no harm.
    pub(super) fn scratch(&self) -> Vec<&str> {
        let temporary = self.volumes.iter().filter(|volume| volume["emptyDir"].is_object());
        let names = temporary.filter_map(|volume| volume["name"].as_str());
        names.filter(|name| !is_data_template(name)).collect()
    }

    /// The mounts of the volumes whose names start with `prefix`.
    pub(super) fn named(&self, prefix: &str) -> Vec<Value> {
        let wanted =
            |mount: &&Value| mount["name"].as_str().is_some_and(|name| name.starts_with(prefix));
        self.mounts.iter().filter(wanted).cloned().collect()
    }

    fn folder(&mut self, name: &str, folder: &str, claims: &[ClaimTemplate]) {
        let claimed = claims.iter().any(|claim| claim.name == name);
        if !claimed {
            self.volumes.push(json!({ "name": name, "emptyDir": {} }));
        }
        self.mounts.push(json!({
            "name": name,
            "mountPath": format!("{HOME}/{folder}"),
            "subPath": claimed.then_some(folder),
        }));
    }

    fn secret(&mut self, name: &str, secret: &Option<String>, key: &str, folder: &str, file: &str) {
        let Some(secret) = text(secret) else { return };
        self.volumes.push(json!({ "name": name, "secret": { "secretName": secret, "items": [{ "key": key, "path": file }] } }));
        self.mounts.push(json!({ "name": name, "mountPath": format!("{folder}/{file}"), "subPath": file, "readOnly": true }));
    }
}

fn key_or<'a>(key: &'a Option<String>, default: &'a str) -> &'a str {
    text(key).unwrap_or(default)
}
