//! Requests to the API server, each with a deadline, and as JSON so that no field is lost.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method, Request, header, response::Parts};
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{error::Elapsed, sleep, timeout},
};

use super::chain;
use crate::{kind::Kind, pass::Failure};

const DEADLINE: Duration = Duration::from_secs(15);
/// How often a request is sent to an API server that answers 429, all within `DEADLINE`.
const MOST_TRIES: u32 = 8;
/// The wait after a 429 that names none.
const USUAL_RETRY_AFTER: Duration = Duration::from_millis(250);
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
    /// Whether the API server was busy or unreachable. Such an error says nothing about the object.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 429 | 500..)
    }

    /// Whether an object could not be created because its namespace is being deleted, or is gone.
    pub fn is_about_a_deleted_namespace(&self) -> bool {
        self.code == 404 || self.message.contains("because it is being terminated")
    }

    fn late(_: Elapsed) -> Self {
        Self::unanswered(format_args!("the API server did not answer in {DEADLINE:?}"))
    }

    fn unanswered(message: impl ToString) -> Self {
        Self { code: 0, message: message.to_string() }
    }
}

impl From<ApiError> for Failure {
    fn from(ApiError { code, message }: ApiError) -> Self {
        match code {
            404 | 409 => Self::Conflict(message),
            422 if message.contains("metadata.uid") => Self::Conflict(message),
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
    rendered: Arc<Semaphore>,
}

/// The body of an answer.
pub struct Answer(pub String);

impl Answer {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        // The text could hold a Secret, so the error gives only the position of the fault.
        serde_json::from_str(&self.0).map_err(|error| {
            ApiError::unanswered(format_args!("unreadable answer at column {}", error.column()))
        })
    }
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        let turns = || Arc::new(Semaphore::new(MOST_IN_FLIGHT));
        Self { client, in_flight: turns(), rendered: turns() }
    }

    /// Runs `write`, which renders an object and sends it, a few at a time. When many clusters are
    /// created at once, their objects would otherwise all wait in memory for the API server.
    ///
    /// One deadline covers the wait and the write, so that no write comes long after its reads.
    pub async fn in_turn<T>(&self, write: impl Future<Output = T>) -> Result<T, ApiError> {
        let write = async {
            let _turn = self.rendered.acquire().await;
            write.await
        };
        timeout(DEADLINE, write).await.map_err(ApiError::late)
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

    /// Gives `take` each object that the field selector picks. It holds one page at a time.
    pub async fn visit<T: DeserializeOwned>(
        &self,
        path: &str,
        fields: &str,
        mut take: impl FnMut(T),
    ) -> Result<(), ApiError> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            metadata: kube::core::ListMeta,
            items: Option<Vec<T>>,
        }
        let mut next = Some(String::new());
        while let Some(token) = next {
            let pairs = [("fieldSelector", fields), ("limit", "200"), ("continue", &token)];
            let query =
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let page: Page<T> = self.get(&format!("{path}?{query}")).await?.parse()?;
            page.items.into_iter().flatten().for_each(&mut take);
            next = page.metadata.continue_.filter(|token| !token.is_empty());
        }
        Ok(())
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
        // A pass needs all its reads and its status write, so one refusal must not throw it away.
        // Any other write is planned again on fresh facts; a budget's refusal is a 429 too.
        let may_repeat = method == Method::GET || uri.contains("/status?");
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let answer = async {
            let mut tries_left = if may_repeat { MOST_TRIES } else { 1 };
            loop {
                let request = Request::builder().method(&method).uri(uri);
                let request =
                    request.header(header::CONTENT_TYPE, content).body(body.clone().into());
                let (head, text) = self.exchange(request.map_err(ApiError::unanswered)?).await?;
                tries_left -= 1;
                match head.status.as_u16() {
                    200..300 => return Ok(Answer(text)),
                    429 if tries_left > 0 => sleep(retry_after(&head.headers)).await,
                    code => return Err(ApiError { code, message: message_in(text) }),
                }
            }
        };
        Box::pin(timeout(DEADLINE, answer)).await.map_err(ApiError::late)?
    }

    /// kube's own calls drop the headers of a refusal, and `Retry-After` is one.
    async fn exchange(&self, request: Request<Body>) -> Result<(Parts, String), ApiError> {
        let _turn = self.in_flight.acquire().await;
        let (head, body) = self.client.send(request).await?.into_parts();
        let text = String::from_utf8(body.collect_bytes().await?.into());
        Ok((head, text.map_err(ApiError::unanswered)?))
    }
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    seconds.map_or(USUAL_RETRY_AFTER, Duration::from_secs)
}

/// A refusal is a Status object, but plain text if a proxy or the server's rate limiter made it.
fn message_in(refusal: String) -> String {
    let status = serde_json::from_str::<Value>(&refusal).unwrap_or_default();
    status["message"].as_str().unwrap_or(refusal.trim()).to_owned()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_that_waits_for_its_turn_has_no_later_deadline() {
        // Nothing is sent to this address.
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let api = Api::new(config.try_into().unwrap());
        let (start, begun) = (Instant::now(), Cell::new(0));
        let write = || async {
            begun.set(begun.get() + 1);
            sleep(DEADLINE * 2 / 3).await;
        };
        let outcomes = join_all((0..=MOST_IN_FLIGHT).map(|_| api.in_turn(write()))).await;

        let written = outcomes.iter().filter(|it| it.is_ok()).count();
        assert_eq!((begun.get(), written), (MOST_IN_FLIGHT + 1, MOST_IN_FLIGHT));
        assert_eq!(start.elapsed(), DEADLINE);
    }
}
