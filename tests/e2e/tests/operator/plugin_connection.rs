//! The kubeconfigs, proxies, credentials and flags that kubectl takes.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::*;

async fn run(cluster: &Cluster, variables: &[(&str, &str)], args: &[&str]) -> Output {
    let mut command = cluster.command(binary("kubectl-ntp"));
    command.envs(variables.iter().copied()).args(args);
    Output::of(command, "").await
}

/// The cluster's own, with this laid over its one cluster and its one user.
fn kubeconfig(cluster: &Cluster, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
    let mut config: Value = serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    let mut user = config["users"][0]["user"].take();
    edit(&mut config["clusters"][0]["cluster"], &mut user);
    config["users"][0]["user"] = user;
    let path = cluster.scratch("kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    path.display().to_string()
}

#[tokio::test]
async fn it_takes_a_list_with_a_missing_file_kubectls_flags_and_no_proxy_for_loopback() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let listed = format!("{}:{}", cluster.scratch("absent").display(), cluster.kubeconfig.display());
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap());
    let flags = [
        "--request-timeout=30s",
        "-v=2",
        "--cache-dir",
        "/nonexistent",
        "--context",
        "bed",
        "--user=bed",
        "why",
        "-n",
        "default",
    ];
    run(&cluster, &[("KUBECONFIG", &listed), ("HTTPS_PROXY", &closed), ("NO_PROXY", ",example.invalid,")], &flags)
        .await
        .ok();
    ntp(&cluster, &["why", "--context=", "--namespace=", "--user=", "--token="]).await.ok();
    assert_says(&ntp(&cluster, &["why", "--as", "nobody"]).await.err(), &["User \"nobody\" cannot list"]);

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("--server=https://{}", silent.local_addr().unwrap());
    assert_says(&ntp(&cluster, &["why", &server, "--request-timeout=1"]).await.err(), &["did not answer in time"]);
}

#[tokio::test]
async fn in_a_pod_a_broken_kubeconfig_is_an_error_and_not_the_pods_cluster() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let broken = cluster.scratch("broken");
    std::fs::write(&broken, "clusters: [").unwrap();
    let pod = [
        ("KUBECONFIG", broken.to_str().unwrap()),
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", "1"),
    ];
    assert_says(&run(&cluster, &pod, &["why"]).await.err(), &["cannot use the kubeconfig", "broken"]);
}

#[tokio::test]
async fn an_exec_plugin_runs_once_and_a_socks_proxy_carries_the_requests() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let (listener, runs) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), cluster.scratch("runs"));
    let path = kubeconfig(&cluster, |server, user| {
        // Only the proxy knows where the server is.
        (server["server"], server["proxy-url"]) =
            (json!("https://127.0.0.1:1"), json!(format!("socks5://{}", listener.local_addr().unwrap())));
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"], "expirationTimestamp": timestamp_in(3600)}});
        let script = format!("echo >> {}; echo '{credential}'", runs.display());
        *user = json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}});
    });
    let server = cluster.url.trim_start_matches("https://");
    let serve = async {
        loop {
            let ((mut client, _), mut upstream) =
                (listener.accept().await.unwrap(), TcpStream::connect(server).await.unwrap());
            tokio::spawn(async move {
                // The greeting, and a request for an IPv4 address.
                client.read_exact(&mut [0; 3]).await?;
                client.write_all(&[5, 0]).await?;
                client.read_exact(&mut [0; 10]).await?;
                client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
                tokio::io::copy_bidirectional(&mut client, &mut upstream).await
            });
        }
    };
    let args = ["why", "--kubeconfig", &path];
    tokio::select! {
        () = serve => unreachable!(),
        output = run(&cluster, &[], &args) => drop(output.ok()),
    }
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "\n");
}
