//! Waiting for a condition, never for a guessed time.

use std::{fmt::Debug, sync::OnceLock, time::Duration};

use tokio::time::{Instant, sleep};

/// Long enough for a machine under heavy load. Tests measure no speed.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The patience, and the time between two polls.
static PACE: OnceLock<(Duration, Duration)> = OnceLock::new();

fn pace() -> (Duration, Duration) {
    *PACE.get_or_init(|| (PATIENCE, Duration::from_millis(50)))
}

/// Makes this process wait longer and poll less, as emulated machines need. It must come before the first wait.
pub fn slow_down() {
    PACE.set((5 * PATIENCE, Duration::from_millis(400))).expect("nothing has waited yet");
}

/// Polls until `read` gives `expected`. Panics with the last value otherwise.
pub async fn eventually<T: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, read: impl AsyncFn() -> T) {
    let deadline = Instant::now() + pace().0;
    loop {
        let value = read().await;
        if value == expected {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}: expected {expected:?}, last saw {value:?}");
        sleep(pace().1).await;
    }
}

/// Polls until `find` gives something.
pub async fn found<T>(what: &str, find: impl AsyncFn() -> Option<T>) -> T {
    let deadline = Instant::now() + pace().0;
    loop {
        if let Some(value) = find().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(pace().1).await;
    }
}

/// Asserts that `read` gives `expected` throughout a time. For showing that something does not happen.
pub async fn stays<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    expected: E,
    time: Duration,
    read: impl AsyncFn() -> T,
) {
    let end = Instant::now() + time;
    loop {
        let value = read().await;
        assert!(value == expected, "{what} changed: expected {expected:?}, saw {value:?}");
        if Instant::now() >= end {
            return;
        }
        sleep(pace().1).await;
    }
}
