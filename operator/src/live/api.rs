//! Requests to the API server, each with a deadline, and as JSON so that no field is lost.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, header};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::chain;
use crate::{facts::Kind, pass::Failure};

const DEADLINE: Duration = Duration::from_secs(15);
/// Each request in flight holds a connection and its buffers.
const MOST_IN_FLIGHT: usize = 16;
/// Strict, so that a misspelt field of a user's container is an error and not dropped.
const WRITE_OPTIONS: &str = "fieldManager=nebula-operator&fieldValidation=Strict";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, or 0 if no answer came.
    pub code: u16,
    pub message: String,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: status.code, message: status.message },
            other => Self::unanswered(chain(&other)),
        }
    }
}

impl ApiError {
    fn unanswered(message: impl ToString) -> Self {
        Self { code: 0, message: message.to_string() }
    }
}

impl From<ApiError> for Failure {
    fn from(ApiError { code, message }: ApiError) -> Self {
        match code {
            404 | 409 => Self::Outdated,
            422 if message.contains("metadata.uid") => Self::Outdated,
            400 | 403 | 422 => Self::Refused(message),
            _ => Self::Transient(message),
        }
    }
}

/// The path of a kind's objects in a namespace.
pub fn collection(kind: Kind, namespace: &str) -> String {
    let (version, plural) = kind.api();
    let root = if version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{version}/namespaces/{namespace}/{plural}")
}

pub fn clusters_path(namespace: &str) -> String {
    format!("/apis/apps.nebula-graph.io/v1alpha1/namespaces/{namespace}/nebulaclusters")
}

pub fn cluster_path(namespace: &str, name: &str) -> String {
    format!("{}/{name}", clusters_path(namespace))
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    in_flight: Arc<Semaphore>,
}

/// The body of an answer.
pub struct Answer(pub String);

impl Answer {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        // The text could hold a Secret, so only the place of the fault is told.
        serde_json::from_str(&self.0).map_err(|error| {
            ApiError::unanswered(format_args!("unreadable answer at column {}", error.column()))
        })
    }
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self { client, in_flight: Arc::new(Semaphore::new(MOST_IN_FLIGHT)) }
    }

    pub async fn get(&self, path: &str) -> Result<Answer, ApiError> {
        self.send(Method::GET, path, "application/json", None).await
    }

    /// A consistent list. `query` may have a `labelSelector` and a `fieldSelector`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        Ok(self
            .get(&format!("{path}?{query}"))
            .await?
            .parse::<List<T>>()?
            .items
            .unwrap_or_default())
    }

    pub async fn post(&self, path: &str, object: &Value) -> Result<Answer, ApiError> {
        self.send(
            Method::POST,
            &format!("{path}?{WRITE_OPTIONS}"),
            "application/json",
            Some(object),
        )
        .await
    }

    pub async fn put(&self, path: &str, object: &Value) -> Result<Answer, ApiError> {
        self.send(Method::PUT, &format!("{path}?{WRITE_OPTIONS}"), "application/json", Some(object))
            .await
    }

    /// An object is a merge patch, and an array a JSON patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Answer, ApiError> {
        let kind = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        self.send(Method::PATCH, &format!("{path}?fieldManager=nebula-operator"), kind, Some(patch))
            .await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Answer, ApiError> {
        self.send(Method::DELETE, path, "application/json", Some(options)).await
    }

    async fn send(
        &self,
        method: Method,
        uri: &str,
        content: &str,
        body: Option<&Value>,
    ) -> Result<Answer, ApiError> {
        let request =
            Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, content);
        let request =
            request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let request = request.map_err(ApiError::unanswered)?;
        let answer = async {
            let _turn = self.in_flight.acquire().await;
            self.client.request_text(request).await
        };
        let late =
            |_| ApiError::unanswered(format_args!("the API server did not answer in {DEADLINE:?}"));
        Ok(Answer(Box::pin(tokio::time::timeout(DEADLINE, answer)).await.map_err(late)??))
    }
}
