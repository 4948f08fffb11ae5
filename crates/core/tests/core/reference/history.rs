//! Runs one seed's acts through the product and the model, side by side.

use super::{
    acts::Act,
    early::Windows,
    rules::Rules,
    system::{Misreading, System},
    world::{NODES, POLICIES, World},
};

const ACTS: usize = 40;

/// For each node and policy, whether the taint is there.
pub type Taints = [[bool; POLICIES]; NODES];

/// An act whose outcome the model has accepted.
pub struct Step<'a> {
    pub act: Act,
    pub before: &'a World,
    pub world: &'a World,
    pub rules: &'a Rules,
    /// After the act, and before the leader has answered it.
    pub played: Taints,
    pub at_rest: Taints,
}

/// The first violation in a seed's history, and the acts that led to it.
pub fn violation(seed: u64, misreading: Option<Misreading>, mut observe: impl FnMut(Step<'_>)) -> Option<String> {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut before = World::random(rng);
    // Every other history has the webhook on Node updates.
    let admits_updates = seed % 2 == 1;
    let mut system = System::new(&before, misreading, admits_updates);
    let (mut rules, mut windows, mut acts) = (Rules::default(), Windows::default(), Vec::new());
    for (world, act) in acts_from(before.clone(), rng) {
        acts.push((world.now, act));
        let earlier = system.taints();
        system.play(&world, act);
        let played = system.taints();
        let mut outcome = rules.note(&before, &world, act, |node, policy| played[node][policy]);
        windows.note(&world, act, &rules);
        let mut at_rest = played;
        if outcome.is_ok() && world.led.is_some() {
            system.run(&world);
            at_rest = system.taints();
            let tainted = |node: usize, policy: usize| at_rest[node][policy];
            let early = |node, started: &[i64]| system.early(&world, node, started);
            // No window, and no needless taint.
            let is_misjudged = |(node, policy): &(usize, usize)| match played[*node][*policy] {
                true => !earlier[*node][*policy] && !tainted(*node, *policy),
                false => rules.is_exposed(&world, *node, *policy),
            };
            if let Some(gate) =
                world.gates().filter(|_| admits_updates && matches!(act, Act::Node(_))).find(is_misjudged)
            {
                outcome = Err(format!("the webhook misjudges an update for {gate:?}"));
            }
            outcome = outcome
                .and_then(|()| rules.check(&world, tainted))
                .and_then(|()| windows.check(&world, &rules, tainted, early));
        }
        if let Err(wrong) = outcome {
            return Some(format!("seed {seed}: {wrong}\nafter {acts:?}\nin {world:?}\n{}", system.verdicts(&world)));
        }
        observe(Step { act, before: &before, world: &world, rules: &rules, played, at_rest });
        before = world;
    }
    None
}

/// Each act, with the world after it. A hold outlasts the pod of a parked node, so it matters whether the gate closed
/// before that pod went. The leader therefore first does what has come due.
fn acts_from(mut world: World, rng: &mut fastrand::Rng) -> Vec<(World, Act)> {
    let mut acts = Vec::new();
    for _ in 0..ACTS {
        let before = world.clone();
        let act = world.act(rng);
        if matches!(act, Act::Pod { node, .. } if before.node(node).parked) {
            acts.push((World { now: world.now, ..before }, Act::Wait));
        }
        acts.push((world.clone(), act));
    }
    acts
}
