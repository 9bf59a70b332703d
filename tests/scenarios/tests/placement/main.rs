//! Where pods run: zones, and pods that are stuck Pending.

mod claims;
mod dealing;
mod full_zone;
mod outage;
mod pending;
mod pool;
mod two_places;
mod zone_list;
