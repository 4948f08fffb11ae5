//! Durations as Go writes them: `90s`, `1m30s`.

use std::time::Duration;

use crate::Problem;

/// Parses a duration that is not negative. The error says how to write one.
pub fn parse(text: &str) -> Result<Duration, Problem> {
    match text.parse::<kube::core::Duration>() {
        Ok(parsed) if !parsed.is_negative() && text.contains(|c: char| c.is_ascii_digit()) => Ok(parsed.into()),
        _ => {
            Err(Problem::new(format!("{text:?} is not a duration"), "write a number and a unit, such as 90s or 1m30s"))
        }
    }
}

/// Formats a duration in whole seconds, leaving out units that are zero.
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let text: String = parts.iter().filter(|(n, _)| *n > 0).map(|(n, unit)| format!("{n}{unit}")).collect();
    if text.is_empty() { "0s".to_owned() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_parse_and_print() {
        assert_eq!(parse("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse("1.5h").map(format).as_deref(), Ok("1h30m"));
        assert_eq!(parse("0").map(format).as_deref(), Ok("0s"));
    }

    #[test]
    fn empty_negative_and_unitless_durations_are_refused() {
        for text in ["", "+", "-5s", "30", "5d", "soon"] {
            assert!(parse(text).is_err_and(|error| error.to_string().contains("90s")), "{text}");
        }
    }
}
