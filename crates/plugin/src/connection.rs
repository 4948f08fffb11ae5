//! kubectl's global flags.

use std::time::Duration;

use clap::Args;
use taintgate_api::duration;
use taintgate_cluster::{Client, Error, config::Overlay, flags::ClientFlags};

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection, with every other flag of `kubectl options`")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The API server's address, overriding the kubeconfig's
    #[arg(long, short, global = true, visible_alias = "master", value_name = "URL")]
    server: Option<String>,
    /// The namespace of a pod, of a file's objects that name none, or of the fence controller
    #[arg(long, short, global = true, value_parser = namespace)]
    namespace: Option<String>,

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

fn namespace(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { crate::read::object_name(text) }
}

/// To kubectl an empty flag is one that is not given, as in a script's `--context="$CONTEXT"`.
fn given<T: From<String>>(flag: Option<String>) -> Option<T> {
    flag.filter(|value| !value.is_empty()).map(T::from)
}

/// A bare number is seconds.
fn timeout(text: &str) -> Result<Duration, String> {
    text.parse().map(Duration::from_secs).or_else(|_| Ok(duration::parse(text)?))
}

impl Connection {
    pub fn namespace(&self) -> Option<String> {
        given(self.namespace.clone())
    }

    pub async fn open(self) -> Result<Client, Error> {
        let flags = ClientFlags {
            kubeconfig: given(self.kubeconfig),
            context: given(self.context),
            master: given(self.server),
            disable_compression: self.disable_compression.unwrap_or_default(),
            ..ClientFlags::default()
        };
        let mut overlay = Overlay {
            cluster: given(self.cluster),
            user: given(self.user),
            namespace: given(self.namespace),
            certificate_authority: given(self.certificate_authority),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify.unwrap_or_default(),
            tls_server_name: given(self.tls_server_name),
            credentials: Default::default(),
        };
        let user = &mut overlay.credentials;
        (user.token, user.username, user.password) = (given(self.token), given(self.username), given(self.password));
        (user.client_certificate, user.client_key) = (given(self.client_certificate), given(self.client_key));
        (user.impersonate, user.impersonate_uid, user.impersonate_groups) =
            (given(self.as_user), given(self.as_uid), self.as_group);
        Client::with(&flags, overlay, self.request_timeout.filter(|timeout| !timeout.is_zero())).await
    }
}
