//! Where the daemons are.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use tokio::net::{TcpStream, lookup_host};

use super::Tls;
use crate::{Failure, Host, thrift::Connection};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// How to reach one cluster's daemons.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    /// Every metad, under the name that the others know it by.
    pub metads: Vec<Host>,
    /// The address of each daemon that has one, by DNS name.
    pub addresses: BTreeMap<String, IpAddr>,
    /// Whether a name without an address is looked up in DNS. If not, it is never dialled. If
    /// so, calls go only to the metads and to the hosts that they list.
    pub use_dns: bool,
    /// TLS for the Thrift ports. The daemons' HTTP ports have none.
    pub tls: Option<Tls>,
}

impl Routes {
    pub(super) async fn tcp(&self, name: &str, port: u32) -> Result<TcpStream, Failure> {
        let port = u16::try_from(port)
            .map_err(|_| Failure::bad_request(format_args!("{port} is not a port")))?;
        let connect = async {
            let stream = match self.addresses.get(name) {
                Some(address) => TcpStream::connect((*address, port)).await,
                None if self.use_dns => {
                    let found = lookup_host((name, port)).await.map_err(Failure::unreachable)?;
                    TcpStream::connect(Vec::from_iter(found).as_slice()).await
                }
                None => return Err(Failure::unreachable("it has no address")),
            };
            stream.map_err(|error| Failure::unreachable(error.kind()))
        };
        let stream = tokio::time::timeout(CONNECT_DEADLINE, connect).await.map_err(|_| {
            Failure::unreachable(format_args!("no connection in {CONNECT_DEADLINE:?}"))
        })??;
        stream.set_nodelay(true).map_err(Failure::unreachable)?;
        Ok(stream)
    }

    /// Connects to the Thrift port that lies `offset` from the host's main one.
    pub(super) async fn thrift(&self, host: &Host, offset: i32) -> Result<Connection, Failure> {
        let stream = self.tcp(&host.name, host.port.saturating_add_signed(offset)).await?;
        // Only metad is ever called on its main port.
        match self.tls.as_ref().filter(|tls| offset == 0 || tls.covers_all_ports()) {
            Some(tls) => Ok(Connection::encrypted(tls.secure(&host.name, stream).await?)),
            None => Ok(Connection::plaintext(stream)),
        }
    }
}
