//! `spec.csiDrivers`: the node's CSINode lists the driver.

use taintgate_base::{Text, Time, selector::check_key};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::{facts::index::Feed, rules::validation::Errors};

pub(super) struct CsiDrivers<'a>(pub &'a [String]);

impl Entries for CsiDrivers<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("csiDrivers", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        errors.check("csiDrivers", self.0.iter().try_for_each(|name| check_key(name)));
    }

    fn list(&self, listing: &mut Listing<'_>) {
        listing.needs.extend(
            self.0.iter().map(|driver| (format!("CSI driver {driver}"), Need::CsiDriver(driver.as_str().into()))),
        );
    }
}

pub(super) fn check(driver: &Text, evidence: &Evidence<'_>) -> Outcome {
    plant!(CsiDriverIsAlwaysMet, return Outcome::Met(Time::default()));
    let Evidence { node, index, .. } = evidence;
    let own = index.csi_node(&node.name).filter(|csi| csi.owner.as_ref().is_none_or(|uid| *uid == node.uid));
    evidence.unless_current(&Feed::CsiNodes).unwrap_or_else(|| {
        match own.is_some_and(|csi_node| csi_node.drivers.contains(driver)) {
            true => Outcome::Met(Time::default()),
            false => Outcome::Failing(Reason::CsiDriverMissing(driver.clone())),
        }
    })
}
