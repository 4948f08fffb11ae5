//! The choice of witnesses: up to 31, spread over zones and over the cluster, and only agents that have answered.
//!
//! A witness behind a firewall, or with another key, would be missed only in an outage of the control plane, when
//! its silence resets the node. So would one on a control-plane machine, whose loss is what causes such an outage: those
//! serve only while no worker does. The timer is safe with any set of witnesses.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use taintgate_api::fence::agent::{NodeFenceAgentSpec, Witness};

/// A node that lacks a majority of them in an outage resets, and is then missing as a witness too. With 15 that spreads
/// through the fleet once 30% of the nodes are down. It is odd, so that a full set needs no tie broken.
pub const MOST: usize = 31;
/// How many workers a circle must have to spare, to be enough on its own.
const SPARE: usize = 5;
/// How many workers are called in one survey.
const SHORTLIST: usize = 2 * MOST;
/// A list of up to so many registrations is read whole.
pub const PAGE: usize = 100;
const CIRCLES: u32 = 32;
/// A witness is replaced when it has missed this many calls in a row.
const MISSES: u8 = 3;

/// A registered agent.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub witness: Witness,
    pub zone: String,
    pub control_plane: bool,
}

impl Peer {
    /// Nothing for an agent that has stopped.
    pub fn of(node: &str, registration: &NodeFenceAgentSpec) -> Option<Self> {
        let NodeFenceAgentSpec { node_uid, address, zone, control_plane, .. } = registration;
        let witness = Witness { node: node.to_owned(), node_uid: node_uid.clone(), address: address.clone() };
        (!address.is_empty()).then(|| Self { witness, zone: zone.clone(), control_plane: *control_plane })
    }
}

/// The share of a large cluster among which the node's agent looks for witnesses.
pub fn circle(node: &str) -> String {
    let hash = node.bytes().fold(0_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    ((hash >> 8) % CIRCLES).to_string()
}

/// The peers of its circle, and if those are few also the first page of all.
pub fn sample(mut circle: Vec<Peer>, page: Vec<Peer>) -> Vec<Peer> {
    if circle.iter().filter(|peer| !peer.control_plane).count() <= MOST + SPARE {
        circle.extend(page.into_iter().filter(|peer| !circle.contains(peer)).collect::<Vec<_>>());
    }
    circle
}

#[derive(Default)]
pub(super) struct Choice {
    witnesses: Vec<Witness>,
    misses: Vec<u8>,
    revision: u64,
    surveys: u64,
}

impl Choice {
    pub fn witnesses(&self) -> &[Witness] {
        &self.witnesses
    }

    /// Rises with every change of witnesses.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Workers, and control-plane nodes to fall back on. The order of each differs by node, which spreads the load, and
    /// by survey, so that a run of dead agents does not hide the live ones.
    pub fn shortlist(&self, node: &str, mut peers: Vec<Peer>) -> Vec<Peer> {
        peers.retain(|peer| peer.witness.node != node);
        peers.sort_by_cached_key(|peer| {
            let mut hasher = DefaultHasher::new();
            (node, &peer.witness.node, self.surveys).hash(&mut hasher);
            hasher.finish()
        });
        let (control_plane, workers) = peers.into_iter().partition(|peer| peer.control_plane);
        [self.spread(workers, SHORTLIST), self.spread(control_plane, MOST)].concat()
    }

    /// The present witnesses, then others by turns from each zone.
    fn spread(&self, peers: Vec<Peer>, most: usize) -> Vec<Peer> {
        let (mut list, mut rest): (Vec<_>, Vec<_>) =
            peers.into_iter().partition(|peer| self.witnesses.contains(&peer.witness));
        let mut crowding: BTreeMap<String, usize> = BTreeMap::new();
        list.iter().for_each(|peer| *crowding.entry(peer.zone.clone()).or_default() += 1);
        while list.len() < most {
            let Some(at) = (0..rest.len()).min_by_key(|at| crowding.get(&rest[*at].zone)) else { break };
            *crowding.entry(rest[at].zone.clone()).or_default() += 1;
            list.push(rest.remove(at));
        }
        list
    }

    pub fn revise(&mut self, shortlist: &[(Peer, bool)]) {
        let misses = |(peer, answered): &(Peer, bool)| match self
            .witnesses
            .iter()
            .position(|witness| *witness == peer.witness)
        {
            _ if *answered => 0,
            Some(at) => self.misses[at] + 1,
            None => MISSES,
        };
        let fit = shortlist.iter().filter(|entry| misses(entry) < MISSES);
        let has_workers = fit.clone().any(|(peer, _)| !peer.control_plane);
        let preferred = fit.filter(|(peer, _)| !(has_workers && peer.control_plane));
        let mut kept: Vec<_> = preferred.map(|entry| (entry.0.witness.clone(), misses(entry))).take(MOST).collect();
        kept.sort_by(|a, b| a.0.node.cmp(&b.0.node));
        let (witnesses, misses): (Vec<_>, _) = kept.into_iter().unzip();
        let revision = self.revision + u64::from(witnesses != self.witnesses);
        *self = Self { witnesses, misses, revision, surveys: self.surveys + 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(number: usize, zone: &str) -> Peer {
        let node = format!("n{number}");
        Peer {
            witness: Witness { node_uid: node.clone(), address: node.clone(), node },
            zone: zone.to_owned(),
            control_plane: false,
        }
    }

    fn survey(choice: &mut Choice, peers: &[Peer], answers: impl Fn(&Peer) -> bool) {
        let called: Vec<_> =
            choice.shortlist("n0", peers.to_vec()).into_iter().map(|peer| (peer.clone(), answers(&peer))).collect();
        choice.revise(&called);
    }

    #[test]
    fn the_witnesses_cover_every_zone_and_then_stay() {
        let peers: Vec<Peer> = (0..40).map(|n| peer(n, "a")).chain([peer(40, "b"), peer(41, "c")]).collect();
        let mut choice = Choice::default();
        survey(&mut choice, &peers, |_| true);
        let names: Vec<&str> = choice.witnesses().iter().map(|witness| &*witness.node).collect();
        assert!(names.len() == MOST && names.contains(&"n40") && names.contains(&"n41") && !names.contains(&"n0"));
        survey(&mut choice, &peers, |_| true);
        assert_eq!(choice.revision(), 1);
    }

    #[test]
    fn a_silent_agent_is_not_chosen_and_a_witness_goes_after_three_missed_calls() {
        let (peers, mut choice) = ([peer(1, ""), peer(2, "")], Choice::default());
        survey(&mut choice, &peers, |peer| peer.witness.node == "n1");
        for left in [1, 1, 0] {
            survey(&mut choice, &peers, |_| false);
            assert_eq!(choice.witnesses().len(), left);
        }
    }
}
