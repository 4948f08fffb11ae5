//! The binaries, with no cluster.

mod flags;
mod manifests;

use std::{
    io::Write,
    process::{Command, Stdio},
};

const NTP: &str = "kubectl-ntp";
const NO_CLUSTER: &str = "/nonexistent/kubeconfig";

/// The exit code, stdout and stderr.
fn run(program: &str, args: &[&str], input: &[u8]) -> (Option<i32>, String, String) {
    let mut command = Command::new(taintgate_testbed::operator::binary(program));
    command.args(args).env("KUBECONFIG", NO_CLUSTER).env_remove("KUBERNETES_SERVICE_HOST");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}
