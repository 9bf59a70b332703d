//! Writes to the API server. Each answer goes into the cache.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1 as core};
use serde_json::{Value, json};

use super::{
    Session,
    api::{Answer, collection},
    cache::Source,
    edits::{copy_entries, remove_entry},
    execute::Done,
    fold::{Metadata, Slot},
    lean::Lean,
};
use crate::{
    kind::{Kind, ObjectKey},
    names::annotation,
    pass::Failure,
};

impl Session {
    pub(super) fn path(&self, (kind, name): &ObjectKey) -> String {
        format!("{}/{name}", collection(*kind, &self.key.0))
    }

    /// Creates `object`, or brings the one with that UID in line with it.
    pub(super) async fn write(
        &self,
        key: &ObjectKey,
        uid: Option<&str>,
        object: Value,
        edit: impl FnOnce(&mut Value, &Value),
    ) -> Done {
        let Some(uid) = uid else { return self.create(key, &object).await };
        let edit = |live: &mut Value| {
            edit(live, &object);
            let (live, wanted) = (&mut live["metadata"], &object["metadata"]);
            let written = live["annotations"][annotation::ANNOTATION_KEYS]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            for key in written.split(',').chain([annotation::ANNOTATION_KEYS, annotation::DORMANT])
            {
                remove_entry(&mut live["annotations"], key);
            }
            copy_entries(&mut live["annotations"], &wanted["annotations"]);
            live["ownerReferences"] = wanted["ownerReferences"].clone();
        };
        self.update(key, uid, None, edit).await
    }

    /// OnlyOurs: an object of that name without our labels is left alone.
    pub(super) async fn create(&self, key: &ObjectKey, object: &Value) -> Done {
        match self.shared.api.post(&collection(key.0, &self.key.0), object).await {
            Err(error) if error.code == 409 => {
                let existing: Metadata = match self.shared.api.get(&self.path(key)).await {
                    // No such object exists, so the 409 came from a webhook or a policy.
                    Err(missing) if missing.code == 404 => return Err(error.into()),
                    answer => answer?.parse()?,
                };
                let labelled = |(key, value): (&String, &Value)| {
                    existing
                        .metadata
                        .labels
                        .as_ref()
                        .and_then(|l| l.get(key))
                        .is_some_and(|l| value == l)
                };
                let is_ours =
                    object["metadata"]["labels"].as_object().into_iter().flatten().all(labelled);
                match is_ours && Slot::of(key.0, &existing.metadata).is_some() {
                    true => Err(Failure::Outdated),
                    false => Err(Failure::Refused("one of that name exists and is not this cluster's; remove it, or rename the cluster".into())),
                }
            }
            answer => self.cache_answer(key.0, answer?),
        }
    }

    pub(super) async fn update(
        &self,
        key: &ObjectKey,
        uid: &str,
        generation: Option<i64>,
        edit: impl FnOnce(&mut Value),
    ) -> Done {
        let mut live: Value = self.shared.api.get(&self.path(key)).await?.parse()?;
        if live["metadata"]["uid"] != uid
            || generation.is_some_and(|planned| live["metadata"]["generation"] != planned)
        {
            return Err(Failure::Outdated);
        }
        edit(&mut live);
        self.cache_answer(key.0, self.shared.api.put(&self.path(key), &live).await?)
    }

    pub(super) async fn merge(&self, key: &ObjectKey, uid: &str, mut patch: Value) -> Done {
        patch["metadata"]["uid"] = json!(uid);
        self.cache_answer(key.0, self.shared.api.patch(&self.path(key), &patch).await?)
    }

    pub(super) async fn delete(&self, key: &ObjectKey, options: Value) -> Done {
        match self.shared.api.delete(&self.path(key), &options).await {
            Err(error) if error.code == 404 => Ok(()),
            answer => {
                // The answer is a Status, not the object, if nothing is left to wait for.
                let _ = self.cache_answer(key.0, answer?);
                Ok(())
            }
        }
    }

    pub(super) async fn evict(&self, key: &ObjectKey, uid: &str) -> Done {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": key.1 },
            "deleteOptions": { "preconditions": { "uid": uid } },
        });
        Ok(self
            .shared
            .api
            .post(&format!("{}/eviction", self.path(key)), &eviction)
            .await
            .map(drop)?)
    }

    /// Stores the answer to a write, so that the next pass sees it even if the watch is late.
    pub(super) fn cache_answer(&self, kind: Kind, answer: Answer) -> Done {
        let cache = &self.shared.cache;
        match kind {
            Kind::StatefulSet => {
                cache.put(kind, &answer.parse::<Lean<StatefulSet>>()?, Source::Answer)
            }
            Kind::Pod => cache.put(kind, &answer.parse::<Lean<core::Pod>>()?, Source::Answer),
            Kind::PersistentVolumeClaim => cache.put(
                kind,
                &answer.parse::<Lean<core::PersistentVolumeClaim>>()?,
                Source::Answer,
            ),
            Kind::ConfigMap => cache.put(kind, &answer.parse::<core::ConfigMap>()?, Source::Answer),
            _ => cache.put(kind, &answer.parse::<Metadata>()?, Source::Answer),
        }
        Ok(())
    }
}
