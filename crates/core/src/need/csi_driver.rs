//! `spec.csiDrivers`: the node's CSINode lists the driver.

use super::{Entries, Evidence, Finding, Listing, Need, Reason};
use crate::{Text, Time, index::Feed, policy::Errors, selector::check_key};

pub(super) struct CsiDrivers<'a>(pub &'a [String]);

impl Entries for CsiDrivers<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("csiDrivers", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        errors.check("csiDrivers", self.0.iter().try_for_each(|name| check_key(name)));
    }

    fn list(&self, listing: &mut Listing<'_>) {
        listing.needs.extend(self.0.iter().map(|it| (format!("CSI driver {it}"), Need::CsiDriver(it.as_str().into()))));
    }
}

pub(super) fn check(driver: &Text, evidence: &Evidence<'_>) -> Finding {
    plant!(CsiDriverIsAlwaysMet, return Finding::Met(Time::default()));
    let Evidence { node, index, .. } = evidence;
    let own = index.csi_node(&node.name).filter(|csi| csi.owner.as_ref().is_none_or(|uid| *uid == node.uid));
    evidence.unless_current(&Feed::CsiNodes).unwrap_or_else(|| {
        match own.is_some_and(|it| it.drivers.contains(driver)) {
            true => Finding::Met(Time::default()),
            false => Finding::Fails(Reason::CsiDriverMissing, format!("the node's CSINode does not list {driver}")),
        }
    })
}
