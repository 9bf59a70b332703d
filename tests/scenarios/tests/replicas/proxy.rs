//! Stands between one operator and the API server, to count its requests or to cut it off.
//!
//! It speaks plain HTTP to the operator, and forwards with the operator's own rights.

use std::{
    future::{pending, ready},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use kube::{Client, Config, config::Kubeconfig};
use nebula_scenarios::{OPERATOR_NAMESPACE, Stage};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) body: Bytes,
    pub(crate) at: Instant,
}

impl Sent {
    pub(crate) fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub(crate) fn is_about_the_lease(&self) -> bool {
        self.path.contains("/leases")
    }
}

/// Hears of each write that the API server has applied. If it returns false, no answer is given and
/// the operator is cut off.
type Observer = Box<dyn Fn(&Sent) -> bool + Send + Sync>;

/// Gives the status with which the proxy itself refuses a request, if it does.
type Refuser = Box<dyn FnMut(&Sent) -> Option<StatusCode> + Send>;

struct Link {
    refuser: Mutex<Refuser>,
    upstream: Client,
    is_cut: AtomicBool,
    sent: Mutex<Vec<Sent>>,
    /// Writes go one at a time, so that none slips past the one that ends the operator.
    observer: tokio::sync::Mutex<Observer>,
}

pub(crate) struct Proxy {
    pub(crate) kubeconfig: PathBuf,
    link: Arc<Link>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Proxy {
    pub(crate) async fn start(
        stage: &Stage,
        observer: impl Fn(&Sent) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let rights = Kubeconfig::read_from(&stage.kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(rights, &Default::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        let link = Arc::new(Link {
            upstream: Client::try_from(config)?,
            refuser: Mutex::new(Box::new(|_| None)),
            is_cut: AtomicBool::new(false),
            sent: Mutex::default(),
            observer: tokio::sync::Mutex::new(Box::new(observer)),
        });

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let context =
            json!({ "cluster": "proxy", "user": "none", "namespace": OPERATOR_NAMESPACE });
        let file = json!({
            "current-context": "proxy",
            "contexts": [{ "name": "proxy", "context": context }],
            "users": [{ "name": "none", "user": {} }],
            "clusters": [{ "name": "proxy", "cluster": { "server": format!("http://{address}") } }],
        });
        let kubeconfig = stage.local.folder().join(format!("proxy-{}.kubeconfig", address.port()));
        std::fs::write(&kubeconfig, file.to_string())?;

        let routes = Router::new().fallback(answer).with_state(link.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { kubeconfig, link, _server: server })
    }

    /// From now on nothing passes either way, and no connection is closed.
    pub(crate) fn cut(&self) {
        self.link.is_cut.store(true, Ordering::SeqCst);
    }

    /// From now on it answers the requests that `refuser` picks, as a busy server or a webhook does.
    pub(crate) fn refuse(&self, refuser: impl FnMut(&Sent) -> Option<StatusCode> + Send + 'static) {
        *self.link.refuser.lock().unwrap() = Box::new(refuser);
    }

    /// The operator's requests that fit, whether or not they were passed on.
    pub(crate) fn sent(&self, fits: impl Fn(&Sent) -> bool) -> Vec<Sent> {
        self.link.sent.lock().unwrap().iter().filter(|sent| fits(sent)).cloned().collect()
    }
}

async fn answer(State(link): State<Arc<Link>>, request: Request) -> Response {
    // A task of its own, so that a write is seen through even if its sender dies meanwhile.
    match tokio::spawn(forward(link, request)).await {
        Ok(Ok(Some(response))) => response,
        Ok(Ok(None)) => pending().await,
        failure => (StatusCode::BAD_GATEWAY, format!("{failure:?}")).into_response(),
    }
}

async fn forward(link: Arc<Link>, request: Request) -> Result<Option<Response>> {
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await?;
    let sent = Sent {
        method: head.method.clone(),
        path: head.uri.path().to_owned(),
        body,
        at: Instant::now(),
    };
    link.sent.lock().unwrap().push(sent.clone());

    if let Some(status) = link.refuser.lock().unwrap()(&sent) {
        return Ok(Some(
            (status, [(header::RETRY_AFTER, "1")], "the proxy says no").into_response(),
        ));
    }

    // A renewal must not queue behind other writes.
    let is_observed = sent.is_write() && !sent.is_about_the_lease();
    let observer = if is_observed { Some(link.observer.lock().await) } else { None };
    if link.is_cut.load(Ordering::SeqCst) {
        return Ok(None);
    }
    head.headers.remove(header::HOST);
    let response = link.upstream.send(Request::from_parts(head, sent.body.to_vec().into())).await?;
    if observer.is_some_and(|observe| response.status().is_success() && !observe(&sent)) {
        link.is_cut.store(true, Ordering::SeqCst);
        return Ok(None);
    }
    Ok(Some(response.map(|body| {
        let chunks = Body::new(body).into_data_stream();
        Body::from_stream(chunks.filter(move |_| ready(!link.is_cut.load(Ordering::SeqCst))))
    })))
}
