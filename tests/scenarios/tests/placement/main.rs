//! Where pods run: zones, and pods that are stuck Pending.

mod claims;
mod dealing;
mod full_zone;
mod outage;
#[path = "../basics/overshoot.rs"]
mod overshoot;
mod pending;
mod pool;
mod scaling;
mod two_places;
mod zone_list;
