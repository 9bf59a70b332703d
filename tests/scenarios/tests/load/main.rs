//! Following the load, with Kubernetes' own autoscaler and scheduler and a metrics API of the test's.

mod autoscaler;
mod choice;
mod effect;
mod no_metrics;
mod preference;
mod scaling;
mod shards;
mod site;
