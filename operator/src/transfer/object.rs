//! Reads and writes a NebulaBackup, NebulaCronBackup or NebulaRestore.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::DynamicObject;
use nebula_crds::TransferStatus;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Activity, Context};
use crate::live::{
    api::ApiError,
    cache::{Key, key_of},
    events,
};

/// The official operator's name for it, so that its objects can be deleted too.
pub const FINALIZER: &str = "apps.nebula-graph.io/backup-cleanup";

/// The path of a kind's objects in a namespace.
pub fn path_of(kind: &str, namespace: &str) -> String {
    format!("/apis/apps.nebula-graph.io/v1alpha1/namespaces/{namespace}/{}s", kind.to_lowercase())
}

pub struct Object<Spec, Status> {
    kind: &'static str,
    pub metadata: ObjectMeta,
    /// Only its `config`, if the rest cannot be read. That is enough to clean up.
    pub spec: Spec,
    /// Which field of the spec cannot be read.
    pub spec_error: Option<String>,
    pub status: Status,
}

impl<Spec, Status> Object<Spec, Status>
where
    Spec: DeserializeOwned + Default,
    Status: DeserializeOwned + Serialize + Default + PartialEq,
{
    pub fn of(kind: &'static str, object: &DynamicObject) -> Self {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let (spec, spec_error) = match serde_path_to_error::deserialize(spec) {
            Ok(spec) => (spec, None),
            Err(error) => (
                Spec::deserialize(json!({ "config": spec["config"] })).unwrap_or_default(),
                Some(format!("spec.{}: {}", error.path(), error.inner())),
            ),
        };
        let status = Status::deserialize(status).unwrap_or_default();
        Self { kind, metadata: object.metadata.clone(), spec, spec_error, status }
    }

    /// As the API server has it now. `None` if it is gone.
    pub async fn read(
        context: &Context,
        kind: &'static str,
        (namespace, name): &Key,
    ) -> Result<Option<Self>, ApiError> {
        match context.shared.api.get(&format!("{}/{name}", path_of(kind, namespace))).await {
            Err(ApiError { code: 404, .. }) => Ok(None),
            answer => Ok(Some(Self::of(kind, &answer?.parse()?))),
        }
    }

    pub fn key(&self) -> Key {
        key_of(&self.metadata)
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER)
    }

    /// For a Job in that namespace. The garbage collector would delete a Job whose owner is in
    /// another namespace, or is being deleted in the foreground.
    pub fn owner_reference(&self, namespace: &str) -> Option<Value> {
        (self.key().0 == namespace && !self.is_deleted()).then(|| {
            json!({
                "apiVersion": "apps.nebula-graph.io/v1alpha1",
                "kind": self.kind,
                "name": self.metadata.name,
                "uid": self.uid(),
                "controller": true,
            })
        })
    }

    pub async fn set_finalizer(
        &mut self,
        context: &Context,
        present: bool,
    ) -> Result<(), ApiError> {
        if self.has_finalizer() == present || (present && self.is_deleted()) {
            return Ok(());
        }
        let others = self.metadata.finalizers.iter().flatten().map(String::as_str);
        let others = others.filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        self.patch(context, "", "/metadata/finalizers", json!(finalizers)).await
    }

    pub async fn write_status(
        &mut self,
        context: &Context,
        status: Status,
    ) -> Result<(), ApiError> {
        if status != self.status {
            self.patch(context, "/status", "/status", json!(status)).await?;
            self.status = status;
        }
        Ok(())
    }

    /// Logs each new reason, and publishes it as an event.
    pub async fn announce_change(
        &self,
        context: &Context,
        before: &TransferStatus,
        now: &TransferStatus,
    ) {
        let (reason, message) = (now.reason.as_str(), now.message.as_str());
        if reason == before.reason {
            return;
        }
        let is_bad = (now.has_failed() && !self.is_deleted())
            || [Activity::CreationRefused, Activity::Retrying]
                .iter()
                .any(|it| it.to_string() == reason);
        match is_bad {
            true => tracing::warn!(reason, "{message}"),
            false => tracing::info!(reason, "{message}"),
        }
        let severity = if is_bad { "Warning" } else { "Normal" };
        let subject = (self.kind, &self.metadata);
        events::publish(&context.shared, subject, severity, reason, message.into()).await;
    }

    async fn patch(
        &mut self,
        context: &Context,
        subresource: &str,
        field: &str,
        value: Value,
    ) -> Result<(), ApiError> {
        context.shared.check_lease()?;
        let ((namespace, name), version) = (self.key(), &self.metadata.resource_version);
        let patch = json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": version },
            { "op": "add", "path": field, "value": value },
        ]);
        let path = format!("{}/{name}{subresource}", path_of(self.kind, &namespace));
        let written: DynamicObject = context.shared.api.patch(&path, &patch).await?.parse()?;
        self.metadata = written.metadata;
        Ok(())
    }
}
