//! Renames a storage host in the catalogue, with writes that all go through raft.
//!
//! metad's `/replace` renames a host in the placement and the zones, but leaves it registered under
//! its old name. `addHosts` registers the new name, but makes a zone for it. So the two names swap
//! zones, by way of a third name, and the old one is then dropped with the new zone:
//!
//! ```text
//!                 the host's zone   the new zone
//! at first        old
//! add new         old               new
//! new -> spare    old               spare
//! old -> new      new               spare
//! spare -> old    new               old
//! drop old        new
//! ```
//!
//! The zones show which step is next, so a rename that was cut short goes on from there.

use super::{
    http,
    leader::Meta,
    replies::{self, HostTable, own_zone_of},
    requests,
};
use crate::{Failure, Host, proto::HttpEndpoint};

/// The six steps, and the look at their result.
const MOST_ROUNDS: usize = 7;

pub(super) async fn host(
    meta: &mut Meta<'_>,
    old: &Host,
    new: &Host,
    http_port: u32,
) -> Result<(), Failure> {
    if old == new {
        return Err(Failure::bad_request("the two names are the same"));
    }
    let spare = &Host { name: format!("{}.invalid", new.name), port: new.port };
    for _ in 0..MOST_ROUNDS {
        let mut table = HostTable::default();
        replies::zones(&meta.call(&requests::list_zones()).await?, &mut table)?;
        let zone_of = |host: &Host| {
            table.hosts.iter().find(|it| it.host.as_ref() == Some(host))?.zone.as_deref()
        };
        let leader = meta.kept.as_ref().map(|leader| leader.host.name.clone()).unwrap_or_default();
        let (routes, leader) = (meta.routes, &HttpEndpoint { name: leader, port: http_port });
        let new_zone = own_zone_of(new);
        match (zone_of(old), zone_of(spare), zone_of(new)) {
            (Some(_), None, None) => drop(meta.call(&requests::add_host(new)?).await?),
            (Some(_), None, Some(zone)) if zone == new_zone => {
                http::replace_host(routes, leader, new, spare).await?;
            }
            (Some(_), Some(_), None) => http::replace_host(routes, leader, old, new).await?,
            (None, Some(_), Some(_)) => http::replace_host(routes, leader, spare, old).await?,
            (Some(zone), None, Some(_)) if zone == new_zone => {
                meta.call(&requests::drop_host(old)?).await?;
            }
            // Outside zone mode a host's zone is named after it.
            (None, None, Some(zone)) if zone == own_zone_of(old) => {
                meta.call(&requests::rename_zone(zone, &new_zone)).await?;
            }
            (None, None, Some(_)) => return Ok(()),
            (None, ..) => {
                return Err(Failure::bad_request(format_args!("`{old}` is not registered")));
            }
            _ => return Err(Failure::bad_request(format_args!("`{new}` is another host"))),
        }
    }
    Err(Failure::bad_reply(format_args!("metad accepts each step, yet `{old}` is not renamed")))
}
