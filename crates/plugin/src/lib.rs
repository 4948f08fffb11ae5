//! The commands of `kubectl ntp`.
