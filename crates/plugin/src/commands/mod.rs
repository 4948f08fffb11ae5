//! Each command: its flags, and the order in which it reads, analyses, writes and prints.

pub mod check;
pub mod cleanup;
pub mod close;
pub mod complete;
pub mod confirm_off;
mod edit;
pub mod fence;
pub mod import;
pub mod init;
pub mod open;
pub mod plan;
pub mod retest;
pub mod timeline;
pub mod tolerate;
pub mod validate;
pub mod wait;
pub mod why;
