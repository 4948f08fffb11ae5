//! Child processes that cannot outlive their owner.

use std::{
    fs::File,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    time::Duration,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::wait::found;

/// Waits for its standard input to close, as it does when the owner dies in any way, and then runs its arguments.
/// A line on that input calls it off.
pub struct Reaper(Child);

impl Reaper {
    /// Removes the folder, once the processes that write to it have had time to end.
    pub fn of_folder(folder: &Path) -> Self {
        Self::arm(&["sh", "-c", r#"sleep 1; rm -rf "$0""#, &folder.to_string_lossy()])
    }

    fn arm(last_words: &[&str]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"read -r _ || eval '"$@"'"#, "reaper"]).args(last_words);
        // In a group of its own, so that Ctrl-C does not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("start sh"))
    }

    fn disarm(&mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            _ = input.write_all(b"\n");
        }
        _ = self.0.wait();
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.disarm();
    }
}

/// A running program whose output goes to a file. Dropping it kills it.
pub struct Process {
    child: Mutex<(Child, Reaper)>,
    pid: u32,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).expect("create a log file");
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("share the log file"))
            .stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let pid = child.id();
        Self { child: Mutex::new((child, Reaper::arm(&["kill", "-KILL", &pid.to_string()]))), pid, log: log.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Everything it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The end of what it has printed.
    pub fn tail(&self, lines: usize) -> String {
        let log = self.log();
        let all: Vec<&str> = log.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    /// Waits for a log line that contains the text, and returns it.
    pub async fn logs(&self, text: &str) -> String {
        let line = async || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        found(&format!("a log line with {text:?}"), line).await
    }

    pub fn status(&self) -> Option<ExitStatus> {
        let (child, reaper) = &mut *self.child.lock().expect("lock");
        // Once it has been waited for, its number may go to another process.
        child.try_wait().expect("poll a child").inspect(|_| reaper.disarm())
    }

    pub fn signal(&self, signal: Signal) {
        if self.status().is_none() {
            _ = rustix::process::kill_process(Pid::from_child(&self.child.lock().expect("lock").0), signal);
        }
    }

    pub async fn exit(&self) -> ExitStatus {
        found("the process to exit", async || self.status()).await
    }

    /// Waits for its end, however long that takes. Also gives the CPU seconds that it and its ended children used.
    pub async fn finish(&self) -> (ExitStatus, f64) {
        let pid = Pid::from_child(&self.child.lock().expect("lock").0);
        // Its times can be read only until it has been waited for.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while waitid(WaitId::Pid(pid), peek).expect("poll a child").is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let cpu_seconds = self.times().iter().sum();
        (self.exit().await, cpu_seconds)
    }

    pub fn kill(&self) {
        let (child, reaper) = &mut *self.child.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        _ = child.kill();
        reaper.disarm();
        _ = child.wait();
    }

    /// A figure of `/proc/PID/status` that is in kB, such as `VmHWM` or `VmRSS`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        self.try_memory(field).expect("a running process")
    }

    /// The same, unless the process has ended.
    pub fn try_memory(&self, field: &str) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().expect("a number") / 1024.0)
    }

    /// The CPU time it has used, in seconds.
    pub fn cpu_seconds(&self) -> f64 {
        self.times()[..2].iter().sum()
    }

    /// Its seconds in user mode and in the kernel, and then those of the children that it has waited for.
    fn times(&self) -> Vec<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).expect("read /proc");
        let times = stat.rsplit_once(')').expect("a command name").1.split_whitespace().skip(11).take(4);
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        times.map(|ticks| ticks.parse::<f64>().expect("a number") / per_second).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end, with this on its standard input.
    pub async fn of(command: Command, input: &str) -> Self {
        let mut command = tokio::process::Command::from(command);
        command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.as_std().get_program()));
        let mut stdin = child.stdin.take().expect("a pipe");
        let feed = async move { _ = tokio::io::AsyncWriteExt::write_all(&mut stdin, input.as_bytes()).await };
        let output = tokio::join!(feed, child.wait_with_output()).1.expect("wait for a child");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Its standard output. Panics unless it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Its standard error. Panics if it succeeded.
    #[track_caller]
    pub fn err(self) -> String {
        assert_ne!(self.code, Some(0), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}
