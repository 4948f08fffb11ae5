//! `spec.devices`: the node has enough of a device, by its allocatable resources or by a DRA driver's ResourceSlices.

use std::fmt;

use taintgate_api::policy::DevicesRef;
use taintgate_base::{
    Text, Time,
    selector::{check_key, is_subdomain},
    text::one_line,
};

use super::{Entries, Evidence, Listing, Need, Outcome, Reason};
use crate::{
    facts::index::{Feed, Index},
    rules::validation::Errors,
};

#[derive(Clone, Debug, PartialEq)]
pub struct DevicesNeed {
    pub resource: Option<Text>,
    /// That of its driver's slices.
    pub(super) feed: Option<Feed>,
    count: Count,
}

#[derive(Clone, Debug, PartialEq)]
enum Count {
    Fixed(u32),
    FromLabel(Text),
}

impl DevicesNeed {
    pub fn driver(&self) -> Option<&Text> {
        if let Some(Feed::Slices(driver)) = &self.feed { driver.as_ref() } else { None }
    }

    /// Whether no node of this cluster can meet it.
    pub(crate) fn is_unserved(&self, index: &Index) -> bool {
        self.resource.is_none() && self.feed.as_ref().is_some_and(|feed| index.is_unserved(feed))
    }

    fn sources(&self) -> String {
        self.resource.iter().chain(self.driver()).map(|name| &**name).collect::<Vec<_>>().join(" or ")
    }
}

pub(super) struct Devices<'a>(pub &'a [DevicesRef]);

impl Entries for Devices<'_> {
    fn size(&self) -> (&'static str, usize) {
        ("devices", self.0.len())
    }

    fn validate(&self, errors: &mut Errors) {
        for (at, DevicesRef { resource, driver, at_least, at_least_from_label }) in self.0.iter().enumerate() {
            let field = |name: &str| format!("devices[{at}]{name}");
            errors.require(&field(""), resource.is_some() || driver.is_some(), "set resource, driver or both");
            let is_clear = at_least.is_none() || at_least_from_label.is_none();
            errors.require(&field(""), is_clear, "set atLeast or atLeastFromLabel, and not both");
            errors.check(&field(".resource"), resource.as_deref().map_or(Ok(()), check_key));
            let is_named = driver.as_deref().is_none_or(is_subdomain);
            errors.require(&field(".driver"), is_named, "give a DRA driver's name, such as gpu.nvidia.com");
            let is_bounded = at_least.is_none_or(|count| (1..=1_000_000).contains(&count));
            errors.require(&field(".atLeast"), is_bounded, "write a number from 1 to 1000000");
            errors.check(&field(".atLeastFromLabel"), at_least_from_label.as_deref().map_or(Ok(()), check_key));
        }
    }

    fn list(&self, listing: &mut Listing<'_>) {
        for entry in self.0 {
            let text = |name: &Option<String>| name.as_deref().map(Text::from);
            let need = DevicesNeed {
                resource: text(&entry.resource),
                feed: text(&entry.driver).map(|driver| Feed::Slices(Some(driver))),
                count: text(&entry.at_least_from_label)
                    .map_or(Count::Fixed(entry.at_least.unwrap_or(1)), Count::FromLabel),
            };
            let label = match &need.count {
                Count::Fixed(1) => format!("a device of {}", need.sources()),
                Count::Fixed(count) => format!("{count} devices of {}", need.sources()),
                Count::FromLabel(key) => format!("the devices of {} that {key} counts", need.sources()),
            };
            listing.needs.push((label, Need::Devices(need)));
        }
    }
}

/// Why a node is not known to have its devices.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    TooFew {
        sources: Text,
        found: u32,
        wanted: u32,
    },
    /// With the label's value, if the node has it.
    NoCount {
        label: Text,
        value: Option<Text>,
    },
    Unserved {
        driver: Text,
    },
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFew { sources, found, wanted } => {
                write!(f, "the node has {found} of {wanted} devices of {sources}")
            }
            Self::NoCount { label, value: None } => {
                write!(f, "the node lacks the label {label}, which should say how many devices it has")
            }
            Self::NoCount { label, value: Some(value) } => {
                write!(f, "the node's label {label} is {:?}, which is no number of devices", one_line(value, 63))
            }
            Self::Unserved { driver } => write!(
                f,
                "the cluster does not serve resource.k8s.io/v1, which came with Kubernetes 1.34, so the devices of {driver} \
                 cannot be counted"
            ),
        }
    }
}

pub(super) fn check(need: &DevicesNeed, evidence: &Evidence<'_>) -> Outcome {
    let Evidence { node, index, .. } = evidence;
    let failing = |shortfall| Outcome::Failing(Reason::Devices(shortfall));
    let wanted = match &need.count {
        Count::Fixed(count) => *count,
        Count::FromLabel(label) => match node.labels.get(label) {
            Some(value) if let Ok(count) = value.parse() => count,
            value => return failing(Shortfall::NoCount { label: label.clone(), value: value.cloned() }),
        },
    };
    plant!(
        OneDeviceIsEnough,
        if need.resource.iter().any(|name| node.allocatable(name) > 0) {
            return Outcome::Met(Time::default());
        }
    );
    let mut found = need.resource.as_ref().map_or(0, |resource| node.allocatable(resource));
    if let Some(feed) = need.feed.as_ref().filter(|_| found < wanted) {
        if let Some(unknown) = evidence.unless_current(feed) {
            return unknown;
        }
        found = index.devices(feed, node).into_iter().map(|(_, count)| count).fold(found, u32::max);
    }
    match found >= wanted {
        true => Outcome::Met(Time::default()),
        false if need.is_unserved(index) => failing(Shortfall::Unserved { driver: need.sources().into() }),
        false => failing(Shortfall::TooFew { sources: need.sources().into(), found, wanted }),
    }
}
