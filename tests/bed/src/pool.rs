//! Lends planes to tests, because starting an API server costs more than most tests do.
//!
//! A plane has one borrower at a time, and is at its [baseline](crate::baseline) when it is lent. The loan lasts as
//! long as a connection to the pool's socket, so it also ends when the test's process is killed.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, Mutex, OnceLock},
    thread::JoinHandle,
};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{Notify, Semaphore},
    task::{JoinSet, LocalSet},
};
use tokio_util::sync::CancellationToken;

use crate::{
    baseline::Baseline,
    plane::{Access, Plane, Setup},
    process::Reaper,
    wait::PATIENCE,
};

/// The variable that names the socket of a pool in another process. Without it, a process has a pool of its own.
pub const VARIABLE: &str = "TAINTGATE_POOL";

/// An idle plane takes about 400 MiB and a little CPU. Beyond this many, the one that has waited longest is ended.
const MOST_IDLE: usize = 10;

/// What a pool has done so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub loans: usize,
    pub returned: usize,
    pub started: usize,
    /// For each plane that could not be reset, the reason.
    pub discarded: Vec<String>,
}

/// Dropping it ends all of its planes.
pub struct Pool {
    socket: PathBuf,
    tally: Arc<Mutex<Tally>>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
    _folder: TempDir,
    _reaper: Reaper,
}

impl Pool {
    /// Serves on a thread of its own, since each test has a runtime that ends with it.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("taintgate-pool-").tempdir().expect("create a temporary folder");
        let socket = folder.path().join("socket");
        let listener = std::os::unix::net::UnixListener::bind(&socket).expect("listen on the pool's socket");
        listener.set_nonblocking(true).expect("make the socket non-blocking");
        let (tally, stop) = (Arc::default(), CancellationToken::new());
        let work = {
            let (tally, stop) = (Arc::clone(&tally), stop.clone());
            move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
                LocalSet::new().block_on(&runtime, stop.run_until_cancelled(serve(listener, tally)));
            }
        };
        let thread = Some(std::thread::spawn(work));
        Self { socket, tally, stop, thread, _reaper: Reaper::of_folder(folder.path()), _folder: folder }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().expect("lock").clone()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// The socket of the pool that this process borrows from.
pub(crate) fn default_socket() -> PathBuf {
    static OWN: OnceLock<Pool> = OnceLock::new();
    std::env::var_os(VARIABLE).map_or_else(|| OWN.get_or_init(Pool::start).socket.clone(), PathBuf::from)
}

/// Dropping it gives the plane back.
pub(crate) struct Loan {
    _connection: BufReader<UnixStream>,
}

pub(crate) async fn borrow(socket: &Path, setup: &Setup) -> Result<(Access, Loan)> {
    let stream = UnixStream::connect(socket).await.with_context(|| format!("cannot reach {}", socket.display()))?;
    let (mut connection, mut answer) = (BufReader::new(stream), String::new());
    connection.write_all(format!("{}\n", serde_json::to_string(setup)?).as_bytes()).await?;
    connection.read_line(&mut answer).await?;
    let access = serde_json::from_str(&answer).context("the pool could not start a plane, and has printed why")?;
    Ok((access, Loan { _connection: connection }))
}

struct Stock {
    /// The oldest comes first. A plane is reset only when it is wanted again, so that the reset also catches a write
    /// that arrived after its test had ended.
    idle: RefCell<Vec<(Plane, Baseline)>>,
    returns: Notify,
    /// A start keeps a core busy. An API server that shares its core with many others misses its own deadlines.
    starts: Semaphore,
    tally: Arc<Mutex<Tally>>,
}

async fn serve(listener: std::os::unix::net::UnixListener, tally: Arc<Mutex<Tally>>) {
    let listener = UnixListener::from_std(listener).expect("listen on the pool's socket");
    let starts = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
    let stock = Rc::new(Stock { idle: RefCell::default(), returns: Notify::new(), starts, tally });
    let mut loans = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while loans.try_join_next().is_some() {}
        let stock = Rc::clone(&stock);
        loans.spawn_local(async move { stock.lend(stream).await });
    }
}

impl Stock {
    async fn lend(&self, stream: UnixStream) -> Result<()> {
        let (mut connection, mut request) = (BufReader::new(stream), String::new());
        connection.read_line(&mut request).await?;
        let (plane, baseline) = self.take(serde_json::from_str(&request)?).await;
        self.tally.lock().expect("lock").loans += 1;
        connection.write_all(format!("{}\n", serde_json::to_string(&plane.access)?).as_bytes()).await?;
        _ = connection.read_to_end(&mut Vec::new()).await;

        let mut idle = self.idle.borrow_mut();
        idle.push((plane, baseline));
        self.tally.lock().expect("lock").returned += 1;
        self.returns.notify_waiters();
        if idle.len() > MOST_IDLE {
            idle.remove(0);
        }
        Ok(())
    }

    /// Gives the plane that can be had first: one that comes back, or a new one once there is room to start it.
    async fn take(&self, setup: Setup) -> (Plane, Baseline) {
        loop {
            let (plane, baseline) = tokio::select! {
                biased;
                idle = self.await_idle(&setup) => idle,
                _room = self.starts.acquire() => {
                    self.tally.lock().expect("lock").started += 1;
                    let plane = Plane::start(setup.clone()).await;
                    let baseline = Baseline::of(&plane).await;
                    return (plane, baseline);
                }
            };
            let reset = tokio::time::timeout(PATIENCE, baseline.restore(&plane)).await;
            match reset.context("it does not answer").flatten() {
                Ok(()) => return (plane, baseline),
                Err(reason) => self.tally.lock().expect("lock").discarded.push(format!("{reason:#}")),
            }
        }
    }

    async fn await_idle(&self, setup: &Setup) -> (Plane, Baseline) {
        loop {
            match self.take_idle(setup) {
                Some(idle) => return idle,
                None => self.returns.notified().await,
            }
        }
    }

    fn take_idle(&self, setup: &Setup) -> Option<(Plane, Baseline)> {
        let mut idle = self.idle.borrow_mut();
        let oldest = idle.iter().position(|(plane, _)| plane.access.setup == *setup)?;
        Some(idle.remove(oldest))
    }
}
