//! Bad flags and files stop the monitor at start. No cluster is needed to find them.

use std::{fs, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, ports::Port, process::Output, wait::PATIENCE};

#[tokio::test]
async fn bad_input_stops_it_with_the_cause_and_the_fix() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", port.address())}}],
    });
    let damaged = "-----BEGIN CERTIFICATE-----\nczNjcmV0\n-----END CERTIFICATE-----\n";
    for (name, contents) in [("kubeconfig", &*kubeconfig.to_string()), ("two", "s3cret\ns3cret"), ("ca", damaged)] {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let cases = [
        ("--endpoint=ftp://me:s3cret@HOST", "its scheme is neither http nor https"),
        ("--endpoint=http://127.0.0.1:port/s3cret", "its port is not a number"),
        ("--endpoint=http:///s3cret", "it names no valid host"),
        ("--endpoint=HOST --endpoint-timeout=0", "above zero"),
        ("--endpoint=HOST --endpoint-token-file=absent", "cannot read absent"),
        ("--endpoint=HOST --endpoint-token-file=two", "two must hold the token alone"),
        ("--endpoint=me:s3cret@HOST --endpoint-token-file=two", "keep one of them"),
        ("--endpoint=HOST --endpoint-ca-file=ca", "starts with https://"),
        ("--endpoint=https://HOST --endpoint-ca-file=two", "two holds no certificate"),
        ("--endpoint=https://HOST --endpoint-ca-file=ca", "ca holds a damaged certificate"),
        ("--endpoint-token-file=two", "need an --endpoint"),
        ("--include-keys=^pool$", "not a regular expression"),
        ("--exclude-keys=a,,b", "the pattern is empty"),
        ("--node-selector=pool=(", "is not valid"),
        ("--cronjob=a/b/c", "write NAME or NAMESPACE/NAME"),
        ("-logging=false -endpoint= -cronjob=", "nowhere to report to"),
        ("--state-file=absent/state.json", "name a file in a writable folder"),
        ("--state-file=.", "not a regular file"),
        ("--local", "set NODE_NAME"),
    ];
    for (args, message) in cases {
        let mut command = Command::new(binary("taintgate"));
        command.args(["monitor", "--kubeconfig=kubeconfig", "--metrics-addr=0"]);
        command.args(args.replace("HOST", &port.address()).split(' ')).current_dir(&folder).env("NODE_NAME", "a,b");
        let error = tokio::time::timeout(PATIENCE, Output::of(command, "")).await.expect(args).err();
        assert!(error.contains(message) && !error.contains("s3cret"), "{args}: {error}");
    }
}
