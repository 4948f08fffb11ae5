//! The Linux watchdog. Opening it starts it, each write feeds it, and only a `V` before the close stops it. Dropping
//! a [`Watchdog`] therefore leaves it running, which is what a crash must do.
//!
//! A Unix socket can stand in for the device, to rehearse without resetting anything. Its server sends one line of
//! JSON in place of the two ioctls, and then reads the same bytes that the device would.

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
use taintgate_fence_core::agent::Device;

/// What a watchdog says about itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Description {
    identity: String,
    timeout_seconds: i32,
    magic_close: bool,
    /// How a socket says EBUSY.
    busy: bool,
}

pub struct Watchdog(File);

impl Watchdog {
    /// Starts the watchdog. One that cannot serve is stopped again, and the error says why.
    pub fn open(path: &Path, allow_softdog: bool) -> Result<(Self, Device), String> {
        let refuse = |why: String| format!("cannot use the watchdog {}: {why}", path.display());
        let (file, description) = connect(path).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => refuse(
                "it is busy; stop whatever holds it, such as systemd (RuntimeWatchdogSec) or another agent".to_owned(),
            ),
            io::ErrorKind::PermissionDenied => {
                refuse(format!("{error}; run the agent as root in a privileged container"))
            }
            _ => refuse(error.to_string()),
        })?;
        let described = description.map_err(|error| format!("it does not answer as a watchdog does: {error}"));
        match described.and_then(|description| judge(&description, allow_softdog)) {
            Ok(device) => Ok((Self(file), device)),
            Err(why) => {
                _ = Self(file).disarm();
                Err(refuse(why))
            }
        }
    }

    pub fn feed(&mut self) -> io::Result<()> {
        self.0.write_all(b"\0")
    }

    pub fn disarm(mut self) -> io::Result<()> {
        self.0.write_all(b"V")
    }
}

fn judge(description: &Description, allow_softdog: bool) -> Result<Device, String> {
    let kind = if description.identity == "Software Watchdog" { WatchdogKind::Softdog } else { WatchdogKind::Hardware };
    match u32::try_from(description.timeout_seconds) {
        Ok(0) | Err(_) => Err("it reports no timeout, so nobody could tell when it has fired; use another".to_owned()),
        _ if !description.magic_close => {
            Err("it stops when its process dies (no WDIOF_MAGICCLOSE), so it proves nothing; use another".to_owned())
        }
        _ if kind == WatchdogKind::Softdog && !allow_softdog => {
            Err("it is softdog, which freezes with the kernel; use hardware, or pass --allow-softdog".to_owned())
        }
        Ok(timeout_seconds) => Ok(Device { kind, timeout_seconds }),
    }
}

fn connect(path: &Path) -> io::Result<(File, io::Result<Description>)> {
    let kind = path.metadata()?.file_type();
    if kind.is_char_device() {
        let file = File::options().write(true).open(path)?;
        let description = describe(&file);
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

#[allow(unsafe_code)]
fn describe(device: &File) -> io::Result<Description> {
    use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

    /// `struct watchdog_info` of linux/watchdog.h.
    #[repr(C)]
    #[derive(Default)]
    struct Info {
        options: u32,
        firmware_version: u32,
        identity: [u8; 32],
    }
    const GET_SUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
    const GET_TIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
    const MAGIC_CLOSE: u32 = 0x0100;

    let (mut info, mut timeout_seconds) = (Info::default(), 0_i32);
    // SAFETY: each opcode encodes the size of the value that it is given, the kernel writes no more than that, and
    // every bit pattern is a valid value.
    unsafe {
        ioctl(device, Updater::<GET_SUPPORT, Info>::new(&mut info))?;
        // A driver that does not know its timeout refuses, which leaves the zero.
        _ = ioctl(device, Updater::<GET_TIMEOUT, i32>::new(&mut timeout_seconds));
    }
    let identity = String::from_utf8_lossy(info.identity.split(|byte| *byte == 0).next().unwrap_or_default()).into();
    Ok(Description { identity, timeout_seconds, magic_close: info.options & MAGIC_CLOSE != 0, busy: false })
}
