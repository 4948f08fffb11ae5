//! Loopback ports for programs that must be told one.

use std::{fs::File, net::Ipv4Addr};

/// Below the range that the kernel hands to outgoing connections, so none of those can take a port meanwhile.
const RANGE: std::ops::Range<u16> = 20000..22000;

/// A free port. A file lock keeps every other bed on the machine off it until this is dropped.
pub struct Port {
    pub number: u16,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Self {
        let folder = std::env::temp_dir().join(format!("taintgate-ports-{}", rustix::process::getuid().as_raw()));
        std::fs::create_dir_all(&folder).expect("create the folder of port locks");
        let attempt = |number: u16| {
            let lock = File::create(folder.join(number.to_string())).ok()?;
            lock.try_lock().ok()?;
            // A listener would linger in any child that another thread is forking, so this only connects.
            let taken = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, number)).is_ok();
            (!taken).then_some(Self { number, _lock: lock })
        };
        std::iter::repeat_with(|| fastrand::u16(RANGE)).take(1000).find_map(attempt).expect("a free port")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
