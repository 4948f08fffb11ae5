//! What is wrong with something that a user wrote.

use std::fmt;

/// A cause, and its fix. It prints as `CAUSE; FIX`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub cause: String,
    /// Absent where the cause says it all.
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: Some(fix.into()) }
    }

    /// The same problem, found in this place.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// All in one, which has the fix of the last.
    pub fn merged(problems: impl IntoIterator<Item = Self>) -> Option<Self> {
        problems.into_iter().reduce(|earlier, last| Self { cause: format!("{earlier}; {}", last.cause), ..last })
    }

    /// The fix, or failing that a word to go in its place.
    pub fn advice(&self) -> &str {
        self.fix.as_deref().unwrap_or("correct that")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

impl std::error::Error for Problem {}

impl From<String> for Problem {
    fn from(cause: String) -> Self {
        Self { cause, fix: None }
    }
}

impl From<&str> for Problem {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

impl From<Problem> for String {
    fn from(problem: Problem) -> Self {
        problem.to_string()
    }
}
