//! The core on its own: seeded properties, and the rules that take minutes of real time.

mod admitting;
mod blaming;
mod compiling;
mod defaults;
mod driver;
mod early;
mod edges;
mod evicting;
mod layers;
mod model;
mod overriding;
mod owning;
mod parsers;
mod properties;
mod reboots;
mod recording;
mod reference;
mod scaling;
mod scene;
mod scoping;
mod selecting;
mod telling;
mod timing;
mod waiting;
mod windows;
mod writing;

use proptest::test_runner::{Config, RngSeed};

/// Seeded, so that a failure repeats. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it a longer or another search.
fn seeded(cases: u32) -> Config {
    let given = Config::default();
    Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { given.cases } else { cases },
        rng_seed: if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed },
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..given
    }
}
