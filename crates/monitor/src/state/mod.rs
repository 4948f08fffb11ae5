//! The state file. It is replaced whole by a rename, so a kill leaves the old contents or the new.

pub mod format;

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, BufWriter, Seek},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus_client::metrics::counter::Counter;
use serde::Deserialize;
use taintgate_core::text::one_line;
use tokio_util::sync::CancellationToken;

use self::format::{Saved, VERSION};
use crate::{Shared, ledger::Ledger, track::Start};

/// After a write the file is left alone for nine times as long as that took, within these bounds.
const REST: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));

pub struct StateFile {
    path: PathBuf,
    _lock: File,
}

impl StateFile {
    /// Restores the ledger's tracks, and proves that the file can be written.
    pub fn open(path: &Path, ledger: &mut Ledger) -> Result<Self, String> {
        let name = path.display();
        let unusable = |error| format!("cannot use --state-file {name}: {error}; name a file in a writable folder");
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(unusable(io::Error::other("it is not a regular file")));
        }
        let lock = File::create(beside(path, "lock")).map_err(unusable)?;
        // A file system without locks is no reason to stop.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(format!("another monitor is using --state-file {name}; give each a file of its own"));
        }
        let restored = match File::open(path) {
            Ok(file) => read(file).map_err(unusable)?.and_then(|saved| saved.restore(&mut ledger.tracks)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => return Err(unusable(error)),
        };
        if let Err(problem) = restored {
            let aside = beside(path, &format!("damaged-{}", taintgate_cluster::now().0));
            fs::rename(path, &aside).map_err(unusable)?;
            let (problem, aside) = (one_line(&problem, 200), aside.display());
            tracing::warn!(
                "the state file {name} is damaged: {problem}; moved it to {aside}, and replaying every node"
            );
            ledger.tracks.iter_mut().for_each(|track| track.start = Start::Replay);
        }
        let file = Self { path: path.to_owned(), _lock: lock };
        file.write(&Saved::of(&ledger.tracks)).map_err(unusable)?;
        Ok(file)
    }

    /// Writes the ledger whenever it has changed, and a last time once `stop` is cancelled.
    pub async fn keep(self, shared: Shared, failures: Counter, stop: CancellationToken) {
        let (file, mut changed) = (Arc::new(self), shared.changed.subscribe());
        let (mut written, mut failing) = (0, false);
        loop {
            let (last, started) = (stop.is_cancelled(), Instant::now());
            let unwritten = {
                let ledger = shared.lock();
                (failing || ledger.revision() != written).then(|| (ledger.revision(), Saved::of(&ledger.tracks)))
            };
            if let Some((revision, saved)) = unwritten {
                let writer = Arc::clone(&file);
                let result = tokio::task::spawn_blocking(move || writer.write(&saved)).await;
                failing = file.tell(result.unwrap_or_else(|error| Err(error.into())), failing);
                failures.inc_by(failing.into());
                // Reports go on even if the write failed: a full disk must not silence the sinks.
                written = revision;
                shared.lock().saved(revision);
                shared.wake();
                let rest = if failing { REST.1 } else { (started.elapsed() * 9).clamp(REST.0, REST.1) };
                stop.run_until_cancelled(tokio::time::sleep(rest)).await;
            }
            if last {
                return;
            }
            stop.run_until_cancelled(changed.changed()).await;
        }
    }

    /// Logs when writing starts or ceases to fail, and returns whether it does.
    fn tell(&self, result: io::Result<()>, was_failing: bool) -> bool {
        let name = self.path.display();
        match (&result, was_failing) {
            (Err(error), false) => tracing::warn!(
                "cannot write the state file {name}: {error}; until it can, a restart may repeat or miss changes; retrying"
            ),
            (Ok(()), true) => tracing::info!("can write the state file {name} again"),
            _ => {}
        }
        result.is_err()
    }

    fn write(&self, saved: &Saved) -> io::Result<()> {
        let draft = beside(&self.path, "tmp");
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let mut writer = BufWriter::with_capacity(64 * 1024, file);
        serde_json::to_writer(&mut writer, saved)?;
        writer.into_inner()?.sync_all()?;
        fs::rename(&draft, &self.path)?;
        // Not every file system can sync a folder.
        _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    path.with_added_extension(suffix)
}

/// Decodes as it reads, so the file is never in memory whole. The inner error says how the contents are damaged.
fn read(file: File) -> io::Result<Result<Saved, String>> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let mut reader = BufReader::new(file);
    let start = if reader.fill_buf()?.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    reader.consume(start);
    let other = |version| format!("it has version {version}, and this monitor reads version {VERSION}");
    Ok(match serde_json::from_reader::<_, Saved>(&mut reader) {
        Ok(saved) if saved.version == VERSION => Ok(saved),
        Ok(saved) => Err(other(saved.version)),
        Err(error) if error.is_io() => return Err(error.into()),
        Err(error) => {
            reader.seek(io::SeekFrom::Start(start as u64))?;
            let version = serde_json::from_reader(reader).map_or(VERSION, |header: Header| header.version);
            // The decoder's own words would quote the contents, and a file named by mistake may hold secrets.
            let place = format!("line {}, column {}", error.line(), error.column());
            Err(match error.is_eof() {
                _ if version != VERSION => other(version),
                true => format!("it ends early, at {place}"),
                false => format!("it cannot be decoded at {place}"),
            })
        }
    })
}
