//! Finds the cluster and the credentials as kubectl does, from kube's own parts.

use std::{net::IpAddr, path::PathBuf};

use kube::config::{Cluster, Context, KubeConfigOptions, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};

use crate::{client::chain, flags::ClientFlags};

/// The name of the context, the cluster and the user that the flags come to.
const CHOSEN: &str = "the command line";

/// What a command line lays over the kubeconfig, beyond [`ClientFlags`].
#[derive(Default)]
pub struct Overlay {
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub namespace: Option<String>,
    pub certificate_authority: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    /// Each field that is set takes the place of the user's.
    pub credentials: kube::config::AuthInfo,
}

/// A pod's own cluster is used only if there is no kubeconfig, so that a broken one never leads to another cluster.
pub(crate) async fn load(flags: &ClientFlags, overlay: Overlay) -> Result<kube::Config, String> {
    let mut file = read(flags)?;
    let server = flags.master.clone().filter(|server| !server.is_empty());
    let server = server.map(|server| if server.contains("://") { server } else { format!("https://{server}") });
    let is_blank = file.clusters.is_empty() && flags.context.is_none() && flags.kubeconfig.is_none();
    let mut config = match (is_blank.then(kube::Config::incluster), &server) {
        (Some(Ok(mut config)), _) => {
            if let Some(server) = server {
                config.cluster_url = server.parse().map_err(|error| format!("{server:?} is not a URL: {error}"))?;
            }
            config.default_namespace = overlay.namespace.unwrap_or(config.default_namespace);
            lay_over(&mut config.auth_info, overlay.credentials);
            config
        }
        (Some(Err(error)), None) => {
            return Err(format!("no cluster to talk to; pass --kubeconfig or run in a pod ({error})"));
        }
        _ => {
            let has_own_proxy = choose(&mut file, flags.context.as_ref(), server, overlay)?.proxy_url.is_some();
            let options = KubeConfigOptions { context: Some(CHOSEN.to_owned()), ..KubeConfigOptions::default() };
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            let mut config = config.map_err(|error| format!("cannot use the kubeconfig: {}", chain(&error)))?;
            // As in Go, HTTPS_PROXY is not for this machine, nor for plain HTTP.
            let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
            let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
            let is_direct = is_local || config.cluster_url.scheme_str() == Some("http");
            config.proxy_url.take_if(|_| is_direct && !has_own_proxy);
            config
        }
    };
    config.default_retry = false;
    config.disable_compression = flags.disable_compression;
    Ok(config)
}

/// Only the file of `--kubeconfig` has to exist.
fn read(flags: &ClientFlags) -> Result<Kubeconfig, String> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let mut paths: Vec<PathBuf> = match listed {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    paths.retain(|path| !matches!(path.try_exists(), Ok(false)));
    let given = flags.kubeconfig.clone().map_or(paths, |path| vec![path]);
    given.iter().try_fold(Kubeconfig::default(), |merged, path| {
        let merged = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
        merged.map_err(|error| format!("cannot use the kubeconfig {}: {}", path.display(), chain(&error)))
    })
}

/// Adds the context [`CHOSEN`], and returns its cluster.
fn choose(
    file: &mut Kubeconfig,
    context: Option<&String>,
    server: Option<String>,
    overlay: Overlay,
) -> Result<Cluster, String> {
    let absent =
        |kind: &str, name: &String| format!("the kubeconfig has no {kind} {name:?}; see `kubectl config view`");
    let context = match context.or(file.current_context.as_ref()).filter(|name| !name.is_empty()) {
        Some(name) => {
            let named = file.contexts.iter().find(|context| context.name == *name);
            named.and_then(|named| named.context.clone()).ok_or_else(|| absent("context", name))?
        }
        None if server.is_some() || overlay.cluster.is_some() => Context::default(),
        None => return Err("the kubeconfig has no current context; pass --context".to_owned()),
    };
    let name = overlay.cluster.as_ref().unwrap_or(&context.cluster);
    let mut cluster = match file.clusters.iter().find(|cluster| cluster.name == *name) {
        Some(named) => named.cluster.clone().unwrap_or_default(),
        None if server.is_some() && overlay.cluster.is_none() => Cluster::default(),
        None => return Err(absent("cluster", name)),
    };
    let name = overlay.user.as_ref().or(context.user.as_ref());
    let mut user = match (file.auth_infos.iter().find(|user| Some(&user.name) == name), &overlay.user) {
        (None, Some(name)) => return Err(absent("user", name)),
        (named, _) => named.and_then(|named| named.auth_info.clone()).unwrap_or_default(),
    };
    cluster.server = server.or(cluster.server);
    cluster.tls_server_name = overlay.tls_server_name.or(cluster.tls_server_name);
    if overlay.insecure_skip_tls_verify || overlay.certificate_authority.is_some() {
        cluster.insecure_skip_tls_verify = Some(overlay.insecure_skip_tls_verify);
        (cluster.certificate_authority, cluster.certificate_authority_data) = (overlay.certificate_authority, None);
    }
    lay_over(&mut user, overlay.credentials);
    let (name, namespace) = (|| CHOSEN.to_owned(), overlay.namespace.or(context.namespace));
    let context = Context { cluster: name(), user: Some(name()), namespace, ..Context::default() };
    file.contexts.insert(0, NamedContext { name: name(), context: Some(context), ..NamedContext::default() });
    file.auth_infos.insert(0, NamedAuthInfo { name: name(), auth_info: Some(user), ..NamedAuthInfo::default() });
    file.clusters.insert(0, NamedCluster { name: name(), cluster: Some(cluster.clone()), ..NamedCluster::default() });
    Ok(cluster)
}

fn lay_over(user: &mut kube::config::AuthInfo, given: kube::config::AuthInfo) {
    if given.token.is_some() || given.username.is_some() {
        (user.token, user.username, user.password) = (given.token, given.username, given.password);
        (user.token_file, user.exec, user.auth_provider) = (None, None, None);
    }
    if given.client_certificate.is_some() {
        (user.client_certificate, user.client_certificate_data) = (given.client_certificate, None);
    }
    if given.client_key.is_some() {
        (user.client_key, user.client_key_data) = (given.client_key, None);
    }
    user.impersonate = given.impersonate.or(user.impersonate.take());
    user.impersonate_uid = given.impersonate_uid.or(user.impersonate_uid.take());
    user.impersonate_groups = given.impersonate_groups.or(user.impersonate_groups.take());
}
