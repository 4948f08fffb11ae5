//! The flags that change what the rules are. The operator and `kubectl ntp` must be given the same ones.

use std::path::PathBuf;

use clap::Args;
use taintgate_cluster::file;
use taintgate_core::rules::{Settings, nidhogg};

#[derive(Args, Clone, Debug, Default)]
pub struct SettingsFlags {
    /// Run as Nidhogg, from its config file (YAML or JSON) instead of NodeTaintPolicies
    #[arg(long, value_name = "FILE")]
    pub config_file: Option<PathBuf>,

    /// A taint key that passes by itself, so that a DaemonSet that does not tolerate it is still awaited. Repeat it or
    /// separate keys with commas; a trailing * matches any rest
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = transient_taint)]
    pub transient_taint: Vec<String>,
}

/// Checks a value of `--transient-taint`.
pub fn transient_taint(pattern: &str) -> Result<String, String> {
    taintgate_base::selector::check_key(
        &pattern.strip_suffix('*').map_or(pattern.to_owned(), |head| format!("{head}x")),
    )?;
    Ok(pattern.to_owned())
}

impl SettingsFlags {
    /// Warnings about the config go to the log.
    pub fn load(&self) -> Result<Settings, String> {
        self.load_warning(|warning| tracing::warn!("{warning}"))
    }

    pub fn load_warning(&self, warn: impl Fn(String)) -> Result<Settings, String> {
        let config = self.config_file.as_ref().map(|path| {
            let placed = |message| format!("{}: {message}", path.display());
            let (config, warnings) = nidhogg::Config::read(&file::read_text(path)?).map_err(placed)?;
            warnings.into_iter().map(placed).for_each(&warn);
            Ok::<_, String>(config)
        });
        Ok(Settings {
            nidhogg: config.transpose()?,
            transient_taints: self.transient_taint.clone(),
            ..Settings::default()
        })
    }
}
