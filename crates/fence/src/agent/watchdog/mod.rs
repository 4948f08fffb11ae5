//! The Linux watchdog. Opening it starts it, each write feeds it, and only a `V` before the close stops it. Dropping
//! a [`Watchdog`] therefore leaves it running, which is what a crash must do.
//!
//! A Unix socket can stand in for the device, to rehearse without resetting anything. Its server sends one line of
//! JSON in place of the kernel's description, and then reads the same bytes that the device would.

mod kernel;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{fs::FileTypeExt, net::UnixStream},
    },
    path::Path,
    time::Duration,
};

use serde::Deserialize;
use taintgate_api::fence::agent::WatchdogKind;
use taintgate_fence_core::agent::{Device, Quirks};

use super::Flags;

const IPMI: &str = "IPMI";
const NOWAYOUT: &str = "it cannot be stopped (nowayout), so every stop of the agent risks a reset; load its driver with \
                        nowayout=0, or pass --allow-nowayout";

/// What a watchdog says about itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Description {
    identity: String,
    timeout_seconds: i32,
    magic_close: bool,
    alarm_only: bool,
    nowayout: bool,
    /// What ipmi_watchdog has the BMC do.
    action: String,
    /// How a socket says EBUSY.
    busy: bool,
}

impl Description {
    fn kind(&self) -> WatchdogKind {
        if self.identity == "Software Watchdog" { WatchdogKind::Softdog } else { WatchdogKind::Hardware }
    }

    /// Why no proof may rest on it.
    fn flaw(&self, flags: &Flags) -> Option<&'static str> {
        let is_ipmi = self.identity == IPMI;
        Some(match () {
            () if self.timeout_seconds <= 0 => {
                "it reports no timeout, so nobody could tell when it has fired; use another"
            }
            () if self.alarm_only => "it only raises an alarm (WDIOF_ALARMONLY), and resets nothing; use another",
            () if is_ipmi && !["reset", "power_cycle", "power_off"].contains(&&*self.action) => {
                "it is not known to reset the machine; load ipmi_watchdog with action=reset"
            }
            // ipmi_watchdog has the magic close, and does not say so.
            () if !self.magic_close && !is_ipmi => {
                "it stops when its process dies (no WDIOF_MAGICCLOSE), so it proves nothing; use another"
            }
            () if self.kind() == WatchdogKind::Softdog && !flags.allow_softdog => {
                "it is softdog, which freezes with the kernel; use hardware, or pass --allow-softdog"
            }
            () if self.nowayout && !flags.allow_nowayout => NOWAYOUT,
            () => return None,
        })
    }
}

pub struct Watchdog(File);

pub struct Opened {
    pub watchdog: Watchdog,
    pub device: Device,
    pub quirks: Quirks,
    /// Why it cannot serve, if it cannot be stopped either.
    pub unfit: Option<String>,
}

impl Watchdog {
    /// Starts the watchdog. One that cannot serve is stopped again, and the error says why.
    pub fn open(path: &Path, flags: &Flags, may_be_running: bool) -> Result<Opened, String> {
        let refuse = |why: &str| format!("cannot use the watchdog {}: {why}", path.display());
        if !flags.allow_nowayout && kernel::would_start_for_good(path, may_be_running) {
            return Err(refuse(NOWAYOUT));
        }
        let (file, description) = connect(path).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => {
                refuse("it is busy; stop whatever holds it, such as systemd (RuntimeWatchdogSec) or another agent")
            }
            io::ErrorKind::PermissionDenied => {
                refuse(&format!("{error}; run the agent as root in a privileged container"))
            }
            _ => refuse(&error.to_string()),
        })?;
        let mut watchdog = Self(file);
        // Opening one that runs does not feed it.
        let description = match description.and_then(|description| watchdog.feed().map(|()| description)) {
            Ok(description) => description,
            Err(error) => {
                _ = watchdog.disarm();
                return Err(refuse(&format!("it does not answer as a watchdog does: {error}")));
            }
        };
        let flaw = description.flaw(flags).map(refuse);
        if let Some(flaw) = flaw.as_ref().filter(|_| !description.nowayout) {
            _ = watchdog.disarm();
            return Err(flaw.clone());
        }
        let second_expiry = ["iTCO_wdt", "wdat_wdt"].contains(&&*description.identity);
        Ok(Opened {
            watchdog,
            device: Device {
                kind: description.kind(),
                timeout_seconds: description.timeout_seconds.max(1).unsigned_abs(),
            },
            quirks: Quirks { second_expiry, nowayout: description.nowayout, is_unfit: flaw.is_some() },
            unfit: flaw.map(|flaw| format!("{flaw}; as it runs now, it is fed, and the agent does not arm")),
        })
    }

    pub fn feed(&mut self) -> io::Result<()> {
        self.0.write_all(b"\0")
    }

    pub fn disarm(mut self) -> io::Result<()> {
        self.0.write_all(b"V")
    }
}

fn connect(path: &Path) -> io::Result<(File, io::Result<Description>)> {
    let kind = path.metadata()?.file_type();
    if kind.is_char_device() {
        let file = File::options().write(true).open(path)?;
        let description = kernel::describe(path, &file);
        return Ok((file, description));
    }
    if !kind.is_socket() {
        return Err(io::Error::other("it is not a character device; give --watchdog one such as /dev/watchdog"));
    }
    let (stream, mut line) = (UnixStream::connect(path)?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    BufReader::new((&stream).take(1024)).read_line(&mut line)?;
    stream.set_nonblocking(true)?;
    match serde_json::from_str(&line) {
        Ok(Description { busy: true, .. }) => Err(io::ErrorKind::ResourceBusy.into()),
        description => Ok((OwnedFd::from(stream).into(), description.map_err(io::Error::from))),
    }
}
