//! A release of the debug binaries, to a registry on loopback.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use taintgate_e2e::{assert_says, prelude::*};
use taintgate_testbed::{
    operator::binary,
    ports::Port,
    process::{Output, Process},
    tools::Kit,
};

use crate::{crates::NOTICES, image::VERSION, platform::Platform};

const URL: &str = "https://downloads.example.com/v1";
const HOME: &str = "https://code.example.com/taintgate";

/// Runs a program in the folder, where it finds no credentials and can reach nothing but loopback.
async fn run(folder: &Path, program: impl AsRef<Path>, line: &str) -> Output {
    let mut command = Command::new(program.as_ref());
    command.args(line.split(' ')).current_dir(folder).env("COSIGN_PASSWORD", "throw-away").env("DOCKER_CONFIG", folder);
    command.env("HTTPS_PROXY", "http://127.0.0.1:1").env_remove("NO_PROXY").env_remove("no_proxy");
    command.env("TUF_ROOT", folder.join("tuf")).env("CARGO_NET_OFFLINE", "true");
    Output::of(command, "").await
}

#[tokio::test]
async fn a_release_is_signed_throughout_and_helm_installs_it_from_the_registry() {
    let (port, work) = (Port::reserve(), tempfile::tempdir().unwrap());
    let (work, registry) = (work.path(), format!("{}/team", port.address()));
    let mut serving = Command::new(Kit::crane().program("crane"));
    let _registry =
        Process::spawn(serving.args(["registry", "serve", "--address", &port.address()]), &work.join("log"));
    eventually("the registry", true, async || std::net::TcpStream::connect(port.address()).is_ok()).await;
    let cosign = async |line: &str| run(work, Kit::signing().program("cosign"), line).await;
    for key in ["ours", "theirs"] {
        cosign(&format!("generate-key-pair --output-key-prefix={key}")).await.ok();
    }
    fs::create_dir_all(work.join("built/windows-amd64")).unwrap();
    symlink(binary(""), work.join(format!("built/{}", Platform::NATIVE))).unwrap();
    // The SBOM lists other platforms' crates too.
    taintgate_testbed::tools::run(taintgate_testbed::operator::cargo().args(["fetch", "--locked"])).unwrap();
    let dist = async |key: &str| {
        let platforms = format!("--prebuilt=built --platforms={},windows-amd64", Platform::NATIVE);
        let line =
            format!("dist --registry={registry} --url={URL}/ --homepage={HOME} --key={key} --output=dist {platforms}");
        run(work, binary("xtask"), &line).await
    };
    assert_says(&dist("ours.key").await.err(), &["windows-amd64 lacks kubectl-ntp.exe"]);
    fs::write(work.join("built/windows-amd64/kubectl-ntp.exe"), "MZ").unwrap();
    assert_says(&dist("absent.key").await.err(), &["cannot use the key absent.key"]);
    dist("ours.key").await.ok();
    assert_says(&dist("ours.key").await.err(), &["dist is not empty"]);

    let (image, chart) = (format!("{registry}/taintgate:{VERSION}"), format!("{registry}/charts/taintgate"));
    let checks = [
        format!("verify {image}"),
        format!("verify {chart}:{VERSION}"),
        format!("verify-attestation --type=spdxjson {image}"),
        "verify-blob --bundle=dist/SHA256SUMS.bundle dist/SHA256SUMS".to_owned(),
    ];
    for check in checks {
        cosign(&format!("{check} --private-infrastructure --key=ours.pub")).await.ok();
        cosign(&format!("{check} --private-infrastructure --key=theirs.pub")).await.err();
    }
    let dist = work.join("dist");
    let checked = run(&dist, "sha256sum", "--check SHA256SUMS").await.ok();
    assert_eq!(checked.lines().count() + 2, fs::read_dir(&dist).unwrap().count());

    let read = |name: &str| fs::read_to_string(dist.join(name)).unwrap();
    let krew = api::documents(&read("ntp.yaml")).remove(0);
    assert_eq!((items(&krew["spec"]["platforms"]).len(), text(&krew["spec"]["homepage"])), (2, HOME));
    for platform in items(&krew["spec"]["platforms"]) {
        let archive = text(&platform["uri"]).strip_prefix(&format!("{URL}/")).unwrap();
        assert!(read("SHA256SUMS").contains(&format!("{}  {archive}\n", text(&platform["sha256"]))));
        run(work, "tar", &format!("-xzf dist/{archive} {} LICENSE {NOTICES}", text(&platform["bin"]))).await.ok();
    }
    assert_says(&run(work, work.join("kubectl-ntp"), "--version").await.ok(), &[VERSION]);
    assert_says(&fs::read_to_string(work.join(NOTICES)).unwrap(), &["\ntokio 1.", "Copyright (c) Tokio Contributors"]);

    let sbom: Value = serde_json::from_str(&read(&format!("taintgate-{VERSION}.spdx.json"))).unwrap();
    let lists = |name: &str| {
        items(&sbom["packages"])
            .iter()
            .any(|package| package["name"] == name && package["licenseDeclared"] != "NOASSERTION")
    };
    assert!(["rustls", "glibc", "ca-certificates"].into_iter().all(lists) && !sbom.to_string().contains("proptest"));
    let digest = run(work, Kit::crane().program("crane"), &format!("digest {image}")).await.ok();
    run(work, Kit::crane().program("crane"), &format!("export {image} image.tar")).await.ok();
    let files = run(work, "tar", "-tf image.tar").await.ok();
    assert_says(&files, &["licenses/glibc/COPYING.LIB", "licenses/taintgate/LICENSE", NOTICES]);
    let about = run(&dist, "tar", &format!("-xzOf taintgate-{VERSION}.tgz taintgate/Chart.yaml")).await.ok();
    assert_eq!(api::documents(&about)[0]["home"], HOME);
    let manifest = read("taintgate.yaml");
    assert!(
        manifest.contains(&format!("image: {registry}/taintgate@{digest}")) && !manifest.contains("example.invalid")
    );

    let cluster = Cluster::with(Options { install: false, ..Options::api_only() }).await;
    let install = ["install", "taintgate", &format!("oci://{chart}"), "--plain-http", "--create-namespace"];
    cluster.helm_in("taintgate", &install, "").await.ok();
    let deployment = cluster.api.get("/apis/apps/v1/namespaces/taintgate/deployments/taintgate").await;
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["image"], image);
    cluster.kubectl_with_input(&["apply", "--dry-run=server", "-f", "-"], &manifest).await.ok();
}

#[test]
fn the_plugin_holds_no_operator_monitor_or_fence_agent() {
    let mut tree = taintgate_testbed::operator::cargo();
    tree.args(["tree", "--locked", "--package=kubectl-ntp", "--edges=normal", "--prefix=none"]);
    let tree = taintgate_testbed::tools::output(&mut tree).unwrap();
    let holds = |name: &str| tree.lines().any(|line| line.starts_with(&format!("taintgate-{name} ")));
    assert_eq!(["core", "operator", "monitor", "fence"].map(holds), [true, false, false, false]);
}
