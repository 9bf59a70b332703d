//! Where the daemons are.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use tokio::net::TcpStream;

use crate::{Failure, Host, thrift::Connection};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// How to reach one cluster's daemons.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    /// Every metad, under the name that the others know it by.
    pub metads: Vec<Host>,
    /// The address of each daemon that has one, by DNS name. No other is dialled.
    pub addresses: BTreeMap<String, IpAddr>,
}

impl Routes {
    pub(super) async fn tcp(&self, name: &str, port: u32) -> Result<TcpStream, Failure> {
        let port = u16::try_from(port)
            .map_err(|_| Failure::bad_request(format_args!("{port} is not a port")))?;
        let address =
            self.addresses.get(name).ok_or_else(|| Failure::unreachable("it has no address"))?;
        let stream = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect((*address, port)))
            .await
            .map_err(|_| {
                Failure::unreachable(format_args!("no connection in {CONNECT_DEADLINE:?}"))
            })?
            .map_err(|error| Failure::unreachable(error.kind()))?;
        stream.set_nodelay(true).map_err(Failure::unreachable)?;
        Ok(stream)
    }

    /// Connects to the Thrift port that lies `offset` from the host's main one.
    pub(super) async fn thrift(&self, host: &Host, offset: i32) -> Result<Connection, Failure> {
        let stream = self.tcp(&host.name, host.port.saturating_add_signed(offset)).await?;
        Ok(Connection::new(stream))
    }
}
