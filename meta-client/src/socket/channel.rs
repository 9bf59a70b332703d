//! The client's end of the socket.

use std::time::Duration;

use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use super::{MutualTls, is_loopback, root_cause};
use crate::Failure;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Without pings, every call on a connection that died in silence would wait out its deadline.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// Dials at the first call, and again whenever the connection is lost.
pub(crate) fn channel(url: &str, tls: Option<&MutualTls>) -> Result<Channel, Failure> {
    let refuse = |why: &str| Failure::bad_request(format_args!("gateway `{url}`: {why}"));
    let malformed = || refuse("give a URL such as https://NAME:9550");
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| malformed())?;
    let host = endpoint.uri().host().ok_or_else(malformed)?.trim_matches(['[', ']']).to_owned();
    let endpoint = match (endpoint.uri().scheme_str(), tls) {
        (Some("https"), Some(tls)) => {
            let (identity, ca) = tls.load()?;
            let config = ClientTlsConfig::new()
                .domain_name(host)
                .identity(identity)
                .ca_certificate(ca)
                .timeout(CONNECT_DEADLINE);
            endpoint.tls_config(config).map_err(|error| refuse(&root_cause(&error).to_string()))?
        }
        (Some("http"), None) if host == "localhost" || host.parse().is_ok_and(is_loopback) => {
            endpoint
        }
        (Some("http"), None) => return Err(refuse("only loopback may go without mutual TLS")),
        (Some("http"), Some(_)) => return Err(refuse("mutual TLS needs an https URL")),
        (Some("https"), None) => return Err(refuse("https needs the files for mutual TLS")),
        _ => return Err(malformed()),
    };
    Ok(endpoint
        .connect_timeout(CONNECT_DEADLINE)
        .http2_keep_alive_interval(PING_INTERVAL)
        .connect_lazy())
}
