//! What the kernel says about a watchdog, by ioctls and in sysfs.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use rustix::{
    fs::{major, minor},
    io::Errno,
    ioctl::{Opcode, Updater, ioctl, opcode},
};

use super::{Description, IPMI};

/// ipmi_watchdog stands outside the kernel's watchdog core, and shows only these.
const IPMI_PARAMETERS: &str = "/sys/module/ipmi_watchdog/parameters";
/// The numbers of /dev/watchdog, which is the first watchdog under another name.
const LEGACY: (u32, u32) = (10, 130);

fn read(folder: &str, name: &str) -> Option<String> {
    fs::read_to_string(Path::new(folder).join(name)).ok().map(|text| text.trim().to_owned())
}

/// One of the device's attributes. Not every kernel has them.
fn attribute(path: &Path, name: &str) -> Option<String> {
    let number = path.metadata().ok().filter(|metadata| metadata.file_type().is_char_device())?.rdev() as _;
    match (major(number), minor(number)) {
        LEGACY if Path::new("/sys/class/watchdog/watchdog0").exists() => read("/sys/class/watchdog/watchdog0", name),
        LEGACY => read(IPMI_PARAMETERS, name),
        (major, minor) => read(&format!("/sys/dev/char/{major}:{minor}"), name),
    }
}

fn is_set(flag: String) -> bool {
    matches!(&*flag, "1" | "Y")
}

/// Whether it stands still now, and is known to be unstoppable once opened. `may_be_running` counts where it does not say.
pub fn would_start_for_good(path: &Path, may_be_running: bool) -> bool {
    attribute(path, "nowayout").is_some_and(is_set)
        && !attribute(path, "state").map_or(may_be_running, |state| state == "active")
}

/// `struct watchdog_info` of linux/watchdog.h.
#[repr(C)]
#[derive(Default)]
struct Info {
    options: u32,
    firmware_version: u32,
    identity: [u8; 32],
}

const GET_SUPPORT: Opcode = opcode::read::<Info>(b'W', 0);
const SET_OPTIONS: Opcode = opcode::read::<i32>(b'W', 4);
const GET_TIMEOUT: Opcode = opcode::read::<i32>(b'W', 7);
const MAGIC_CLOSE: u32 = 0x0100;
const ALARM_ONLY: u32 = 0x0400;
const DISABLE: i32 = 1;
const ENABLE: i32 = 2;

#[allow(unsafe_code)]
fn control<const OPCODE: Opcode, T>(device: &File, mut value: T) -> Result<T, Errno> {
    // SAFETY: each opcode above encodes the size of the value that it is given here, the kernel touches no more than
    // that, and every bit pattern is a valid value.
    unsafe { ioctl(device, Updater::<OPCODE, T>::new(&mut value)) }.map(|()| value)
}

pub fn describe(path: &Path, device: &File) -> io::Result<Description> {
    let info = control::<GET_SUPPORT, _>(device, Info::default())?;
    let identity: String =
        String::from_utf8_lossy(info.identity.split(|byte| *byte == 0).next().unwrap_or_default()).into();
    let nowayout = match if identity == IPMI { read(IPMI_PARAMETERS, "nowayout") } else { attribute(path, "nowayout") }
    {
        Some(flag) => is_set(flag),
        // No arming stands yet, so it may be stopped for a moment to see whether it can be.
        None => match control::<SET_OPTIONS, _>(device, DISABLE) {
            Ok(_) => control::<SET_OPTIONS, _>(device, ENABLE).map(|_| false)?,
            Err(error) => error == Errno::BUSY,
        },
    };
    Ok(Description {
        identity,
        // A driver that does not know its timeout refuses.
        timeout_seconds: control::<GET_TIMEOUT, _>(device, 0_i32).unwrap_or_default(),
        magic_close: info.options & MAGIC_CLOSE != 0,
        alarm_only: info.options & ALARM_ONLY != 0,
        nowayout,
        action: read(IPMI_PARAMETERS, "action").unwrap_or_default(),
        busy: false,
    })
}
