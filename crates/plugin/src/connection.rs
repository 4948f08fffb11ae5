//! kubectl's global flags.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use taintgate_api::duration;
use taintgate_cluster::{Client, Error, config::Overlay, flags::ClientFlags};

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection, with every other flag of `kubectl options`")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The API server's address, overriding the kubeconfig's
    #[arg(long, short, global = true, visible_alias = "master", value_name = "URL")]
    server: Option<String>,
    /// The namespace of a pod, of a file's objects that name none, or of the fence controller
    #[arg(long, short, global = true, value_parser = crate::read::object_name)]
    pub namespace: Option<String>,

    #[arg(long, global = true, hide = true)]
    cluster: Option<String>,
    #[arg(long, global = true, hide = true)]
    user: Option<String>,
    #[arg(long, global = true, hide = true)]
    token: Option<String>,
    #[arg(long, global = true, hide = true)]
    username: Option<String>,
    #[arg(long, global = true, hide = true)]
    password: Option<String>,
    #[arg(long = "as", global = true, hide = true)]
    as_user: Option<String>,
    #[arg(long, global = true, hide = true)]
    as_uid: Option<String>,
    #[arg(long, global = true, hide = true)]
    as_group: Option<Vec<String>>,
    #[arg(long, global = true, hide = true)]
    certificate_authority: Option<String>,
    #[arg(long, global = true, hide = true)]
    client_certificate: Option<String>,
    #[arg(long, global = true, hide = true)]
    client_key: Option<String>,
    #[arg(long, global = true, hide = true)]
    tls_server_name: Option<String>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
    #[arg(long, global = true, hide = true, value_parser = timeout)]
    request_timeout: Option<Duration>,

    /// These concern only kubectl's own cache, log and profile.
    #[arg(long, short, global = true, hide = true)]
    #[arg(aliases = ["vmodule", "cache-dir", "kuberc", "log-flush-frequency", "profile", "profile-output"])]
    v: Option<String>,
    #[arg(long, alias = "warnings-as-errors", global = true, hide = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    match_server_version: Option<bool>,
}

/// A bare number is seconds.
fn timeout(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| Ok(duration::parse(text)?))
}

impl Connection {
    pub async fn open(self) -> Result<Client, Error> {
        let Self {
            kubeconfig, context, server, namespace, cluster, user, certificate_authority, tls_server_name, ..
        } = self;
        let disable_compression = self.disable_compression.unwrap_or_default();
        let flags = ClientFlags { kubeconfig, context, master: server, disable_compression, ..ClientFlags::default() };
        let mut overlay =
            Overlay { cluster, user, namespace, certificate_authority, tls_server_name, ..Overlay::default() };
        overlay.insecure_skip_tls_verify = self.insecure_skip_tls_verify.unwrap_or_default();
        let given = &mut overlay.credentials;
        (given.token, given.username, given.password) =
            (self.token.map(Into::into), self.username, self.password.map(Into::into));
        (given.client_certificate, given.client_key) = (self.client_certificate, self.client_key);
        (given.impersonate, given.impersonate_uid, given.impersonate_groups) =
            (self.as_user, self.as_uid, self.as_group);
        Client::with(&flags, overlay, self.request_timeout.filter(|timeout| !timeout.is_zero())).await
    }
}
