//! The bed's own promises: it installs only what it can verify, and leaves nothing behind.

mod pool;

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::Command,
};

use sha2::{Digest, Sha256};
use taintgate_testbed::{
    Cluster,
    cluster::Options,
    eventually,
    process::{Process, Signal},
    tools::{Kit, Sources},
};

/// Stands in for the release downloads. Every program is a script, and `tampered` differs from its checksum.
fn mirror(tampered: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("release")).unwrap();
    std::fs::write(folder.path().join("release/etcd"), "#!/bin/sh\necho etcd\n").unwrap();
    let archive = Command::new("tar").current_dir(&folder).args(["-czf", "-", "release"]).output().unwrap().stdout;
    let script = |name: &str| format!("#!/bin/sh\necho {name}\n").into_bytes();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let head: Vec<String> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let path: Vec<&str> = head[0].split(' ').nth(1).unwrap().split('/').collect();
            let body = match path[path.len() - 2..] {
                [version, "SHA256SUMS"] => {
                    let line = |platform| format!("{:x}  etcd-{version}-{platform}.tar.gz\n", Sha256::digest(&archive));
                    ["linux-amd64", "linux-arm64"].map(line).concat().into_bytes()
                }
                [_, name] if name == tampered => script("something else"),
                [_, name] if name.ends_with(".tar.gz") => archive.clone(),
                [_, name] => name
                    .strip_suffix(".sha256")
                    .map_or(script(name), |name| format!("{:x}", Sha256::digest(script(name))).into_bytes()),
                _ => unreachable!(),
            };
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

fn sources(cache: &Path, mirror: String) -> Sources {
    Sources { folder: None, cache: cache.to_owned(), managers: vec!["no-such-package-manager".to_owned()], mirror }
}

#[test]
fn without_conda_the_release_downloads_are_installed_once_and_a_named_folder_comes_first() {
    let (cache, unused) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let bin = Kit::kubernetes().locate(&sources(cache.path(), mirror(""))).unwrap();
    for program in ["etcd", "kube-apiserver", "kubectl"] {
        assert_eq!(Command::new(bin.join(program)).output().unwrap().stdout, format!("{program}\n").as_bytes());
    }

    assert_eq!(Kit::kubernetes().locate(&sources(cache.path(), mirror("kubectl"))).unwrap(), bin);
    let named = Sources { folder: Some(bin.clone()), ..sources(unused.path(), mirror("kubectl")) };
    assert_eq!(Kit::kubernetes().locate(&named).unwrap(), bin);
}

#[test]
fn a_download_that_differs_from_its_checksum_installs_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let error = Kit::kubernetes().locate(&sources(cache.path(), mirror("kube-scheduler"))).unwrap_err().to_string();

    assert!(
        error.contains("kube-scheduler does not match its published checksum") && error.contains("TAINTGATE_TOOLS"),
        "{error}"
    );
    assert!(std::fs::read_dir(&cache).unwrap().all(|entry| entry.unwrap().path().is_file()));
}

/// The processes that work in the folder, by name.
fn working_in(folder: &Path) -> HashMap<String, u32> {
    let processes = std::fs::read_dir("/proc").unwrap().filter_map(|entry| {
        let path = entry.ok()?.path();
        std::fs::read_link(path.join("cwd")).ok().filter(|cwd| cwd.starts_with(folder))?;
        Some((
            std::fs::read_to_string(path.join("comm")).ok()?.trim().to_owned(),
            path.file_name()?.to_str()?.parse().ok()?,
        ))
    });
    processes.collect()
}

/// Runs itself as a child, which starts a cluster and is then killed with no chance to tidy up.
#[tokio::test]
async fn a_killed_test_leaves_no_process_and_no_file() {
    const CHILD: &str = "TAINTGATE_BED_CHILD";
    if std::env::var_os(CHILD).is_some() {
        let cluster = Cluster::shared(Options { install: false, ..Options::default() }).await;
        println!("\nfolders={}:{}", cluster.kubeconfig.parent().unwrap().display(), cluster.credentials().display());
        return std::future::pending().await;
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["a_killed_test", "--nocapture"]).env(CHILD, "1").env_remove(taintgate_testbed::pool::VARIABLE);
    let child = Process::spawn(&mut command, log.path());
    let line = child.logs("folders=").await;
    let folders: Vec<&Path> = line.trim_start_matches("folders=").split(':').map(Path::new).collect();
    let left = async || folders.iter().map(|folder| (working_in(folder).len(), folder.exists())).collect::<Vec<_>>();
    assert_eq!(left().await, [(2, true); 2], "the controllers, and then etcd and the API server");

    child.signal(Signal::KILL);
    eventually("the processes and files to go", [(0, false); 2], left).await;
}
