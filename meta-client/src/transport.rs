//! The two ways to a gateway as one type, so that the generated client is compiled once.

use std::task::{Context, Poll};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use hyper::{Request, Response};
use tonic::{body::Body, codegen::Service, transport::Channel};

use crate::{Gateway, proto::meta_admin_server::MetaAdminServer};

#[derive(Clone)]
pub(crate) enum Transport {
    InProcess(MetaAdminServer<Gateway>),
    Socket(Channel),
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self {
            Self::InProcess(_) => Poll::Ready(Ok(())),
            Self::Socket(channel) => channel.poll_ready(context),
        }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self {
            Self::InProcess(server) => server.call(request).map_err(|never| match never {}).boxed(),
            Self::Socket(channel) => channel.call(request).boxed(),
        }
    }
}
