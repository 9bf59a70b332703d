//! Keeps a gateway that resolves names from being a proxy to any host that a caller names.

use std::sync::Arc;

use super::{Gateway, Routes, replies, requests};
use crate::{Failure, Host, proto::HttpEndpoint};

impl Gateway {
    /// The routes, if `host` is one of the cluster's daemons.
    pub(super) async fn routes_to(&self, host: &Host) -> Result<Arc<Routes>, Failure> {
        self.routes_if_listed(&host.to_string(), |member| member == host).await
    }

    /// metad does not know HTTP ports, so only the name can be checked.
    pub(super) async fn routes_to_http(
        &self,
        daemon: &HttpEndpoint,
    ) -> Result<Arc<Routes>, Failure> {
        self.routes_if_listed(&daemon.name, |member| member.name == daemon.name).await
    }

    async fn routes_if_listed(
        &self,
        wanted: &str,
        is_wanted: impl Fn(&Host) -> bool,
    ) -> Result<Arc<Routes>, Failure> {
        let routes = self.routes();
        // Without DNS, the table of addresses is the list of what may be dialled.
        if !routes.use_dns || routes.metads.iter().any(&is_wanted) {
            return Ok(routes);
        }
        let mut registered = replies::HostTable::default();
        replies::zones(&self.ask_meta(&requests::list_zones()).await?, &mut registered)?;
        if registered.hosts.iter().filter_map(|entry| entry.host.as_ref()).any(&is_wanted) {
            return Ok(routes);
        }
        let (graphds, _) = replies::members(&self.ask_meta(&requests::list_graphds()).await?)?;
        if graphds.iter().any(&is_wanted) {
            return Ok(routes);
        }
        Err(Failure::bad_request(format_args!("metad does not list `{wanted:.300}`")))
    }
}
