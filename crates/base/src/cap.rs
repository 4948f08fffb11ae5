//! A limit on how many nodes something may affect at once.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// A count or a share, as in `retaint.max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    Count(u32),
    Percent(u32),
}

impl Cap {
    /// The number of nodes that it allows, out of `matched`.
    pub fn of(self, matched: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => (matched * share).div_ceil(100),
        }
    }
}

impl TryFrom<&IntOrString> for Cap {
    type Error = String;

    fn try_from(max: &IntOrString) -> Result<Self, String> {
        let cap = match max {
            IntOrString::Int(count) => u32::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => text
                .strip_suffix('%')
                .and_then(|share| share.parse().ok())
                .filter(|share| *share <= 100)
                .map(Self::Percent),
        };
        cap.ok_or_else(|| "write a count without quotes, such as 3, or a share from 0% to 100%".to_owned())
    }
}
