//! Installing: the charts, the plain manifest and the operator's rights.

mod charts;
mod generated;
mod helm;
mod namespaced;
mod plain;
mod platforms;
mod site;
mod upgrades;
mod values;
