//! Backups, schedules and restores, with the operator's real Jobs on real files and a real S3 server.

#[expect(dead_code, reason = "`put_secret` is for the namespace `default`")]
#[path = "../compatibility/authority.rs"]
mod authority;
mod failures;
mod refused_restores;
mod round_trip;
mod schedules;
mod site;
mod tenants;
mod throttle;
