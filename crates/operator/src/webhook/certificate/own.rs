//! A certificate that the replicas make themselves, share in a Secret, and put in the webhook's configuration.
//!
//! Every replica does this, with conditional writes. The configuration is read before the Secret, so a replica that
//! holds an old Secret also holds an old version of the configuration, and cannot undo a renewal.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use prometheus_client::metrics::counter::Counter;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taintgate_cluster::{
    Client, Error,
    client::Patch,
    meta::Meta,
    now,
    retry::{Retry, missing_rule},
    watch::Target,
};

use super::{
    Certificate, OwnCertificate, State, bundle, parse,
    rotation::{self, Pair},
};

/// The Secret's one entry: a list of [`Pair`]s in JSON.
const ENTRY: &str = "certificates.json";
/// It bounds how long a caBundle stays wrong after someone has overwritten it.
const POLL_EVERY: Duration = Duration::from_secs(5);
/// An API server's clock may be this far behind.
const SKEW: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: String,
    service: Option<Service>,
    url: String,
}

#[derive(Deserialize)]
struct Service {
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct Secret {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

impl ClientConfig {
    fn host(&self) -> Option<String> {
        let of_url = || Some(self.url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned());
        self.service.as_ref().map(|service| format!("{}.{}.svc", service.name, service.namespace)).or_else(of_url)
    }
}

impl Secret {
    /// A pair that cannot be served is left out, so that it is never published, and another is made.
    fn pairs(&self) -> Vec<Pair> {
        let read = || serde_json::from_slice(&BASE64_STANDARD.decode(self.data.get(ENTRY)?).ok()?).ok();
        let mut pairs: Vec<Pair> = read().unwrap_or_default();
        pairs.retain(|pair| parse(pair.certificate.as_bytes(), pair.key.as_bytes()).is_ok());
        pairs
    }
}

/// A failed request, and what to do about it.
struct Failure(Error, String);

fn failure(target: &Target) -> impl Fn(Error) -> Failure {
    |error| {
        let fix = match error.code() {
            Some(404) => "create it, with no data, or upgrade the chart, which does".to_owned(),
            _ => missing_rule(&error, target.group, target.resource, &["get", "patch"]),
        };
        Failure(error, fix)
    }
}

pub(super) async fn keep(client: Client, flags: OwnCertificate, certificate: Arc<Certificate>, failures: Counter) {
    let mut retry = Retry::new("keep the webhook's certificate");
    let every = POLL_EVERY.min(flags.webhook_cert_lifetime / 24);
    loop {
        let delay = match renew(&client, &flags, &certificate).await {
            Ok(()) => {
                retry.succeeded();
                every
            }
            // Another replica was first.
            Err(Failure(error, _)) if error.code() == Some(409) => every / 20,
            Err(Failure(error, fix)) => {
                failures.inc();
                retry.failed(&error, &fix)
            }
        };
        tokio::time::sleep(delay).await;
    }
}

async fn renew(client: &Client, flags: &OwnCertificate, certificate: &Certificate) -> Result<(), Failure> {
    let configurations = Target::all("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations");
    let (name, lifetime) = (&flags.webhook_configuration, flags.webhook_cert_lifetime);
    let found = configurations.find::<Configuration>(client, name).await.map_err(failure(&configurations))?;
    let Some(Configuration { metadata, webhooks }) = found.filter(|found| !found.webhooks.is_empty()) else {
        if certificate.is_awaited() {
            tracing::warn!("there is no MutatingWebhookConfiguration {name}, so nothing calls the webhook yet");
            certificate.set(State::Needless);
        }
        return Ok(());
    };
    let hosts = webhooks.iter().filter_map(|webhook| webhook.client_config.host()).collect();
    let secrets = Target::all("", "v1", "secrets").within(client.namespace());
    let secret = flags.webhook_cert_secret.as_deref().unwrap_or_default();
    let pairs = store(client, &secrets, secret, &hosts, lifetime).await.map_err(failure(&secrets))?;

    let present = webhooks.iter().map(|webhook| &*webhook.client_config.ca_bundle).max_by_key(|bundle| bundle.len());
    let bundle = bundle::of(&pairs, present.filter(|_| rotation::is_taking_over(&pairs, lifetime, now())));
    if webhooks.iter().any(|webhook| webhook.client_config.ca_bundle != bundle) {
        let trusting: Vec<_> = webhooks
            .iter()
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "webhooks": trusting});
        let write =
            async { client.patch::<IgnoredAny>(&configurations.path_of(name)?, Patch::Strategic, &patch).await };
        write.await.map_err(failure(&configurations))?;
        tracing::info!("set the caBundle of the MutatingWebhookConfiguration {name}");
    }
    let Some(pair) = rotation::served(&pairs, lifetime, now()) else { return Ok(()) };
    let served = certificate.serve(pair.certificate.as_bytes(), pair.key.as_bytes());
    served.map_err(|error| Failure(Error::Config(format!("the certificate cannot be served: {error}")), String::new()))
}

/// Brings the Secret up to date, and returns what it then holds.
async fn store(
    client: &Client,
    secrets: &Target,
    name: &str,
    hosts: &BTreeSet<String>,
    lifetime: Duration,
) -> Result<Vec<Pair>, Error> {
    let secret: Secret = secrets.get(client, name).await?;
    let stored = secret.pairs();
    let (mut pairs, is_due) = rotation::review(&stored, hosts, lifetime, now());
    if is_due {
        pairs.push(
            make(hosts, lifetime).map_err(|error| Error::Config(format!("no certificate can be made: {error}")))?,
        );
    }
    if pairs != stored {
        let data = json!({ENTRY: BASE64_STANDARD.encode(serde_json::to_vec(&pairs)?)});
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
        client.patch::<IgnoredAny>(&secrets.path_of(name)?, Patch::Merge, &patch).await?;
    }
    Ok(pairs)
}

fn make(hosts: &BTreeSet<String>, lifetime: Duration) -> Result<Pair, rcgen::Error> {
    let (key, start) = (rcgen::KeyPair::generate()?, SystemTime::now());
    let mut params = rcgen::CertificateParams::new(Vec::from_iter(hosts.iter().cloned()))?;
    params.distinguished_name.push(rcgen::DnType::CommonName, bundle::COMMON_NAME);
    params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    (params.not_before, params.not_after) = ((start - SKEW).into(), (start + lifetime).into());
    let certificate = params.self_signed(&key)?.pem();
    Ok(Pair { hosts: hosts.clone(), expires: now() + lifetime, certificate, key: key.serialize_pem() })
}
