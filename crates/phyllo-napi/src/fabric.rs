//! Which providers libfabric has on this host, for `phyllo doctor`.

use napi::Result;
use napi_derive::napi;
use phyllo_core::{Error, Kind};
use phyllo_fabric::{Options, ProviderInfo};

use crate::error::guard;

#[napi(object)]
#[derive(Default)]
pub struct FabricQuery {
    pub provider: Option<String>,
    pub domain: Option<String>,
    pub interface: Option<String>,
    /// Ask about a job on this host alone, not one that spans hosts.
    pub one_host: Option<bool>,
}

#[napi(object)]
pub struct FabricProvider {
    pub provider: String,
    pub domain: String,
    pub interface: Option<String>,
    pub address: Option<String>,
}

#[napi(object)]
pub struct FabricSurvey {
    pub version: String,
    pub offers: Vec<FabricProvider>,
    /// What such a job would use.
    pub choice: Option<FabricProvider>,
    /// Why there is no choice.
    pub problem: Option<String>,
}

impl From<ProviderInfo> for FabricProvider {
    fn from(ProviderInfo { name: provider, domain, interface, ip, .. }: ProviderInfo) -> Self {
        FabricProvider { provider, domain, interface, address: ip.map(|ip| ip.to_string()) }
    }
}

/// Loads libfabric, or throws the reason. Opens no endpoint.
#[napi]
pub fn fabric_survey(query: Option<FabricQuery>) -> Result<FabricSurvey> {
    guard(|| {
        let FabricQuery { provider, domain, interface, one_host } = query.unwrap_or_default();
        let options = Options { provider, domain, interface, one_host: one_host == Some(true), ..Options::default() };
        let survey = phyllo_fabric::survey(&options).map_err(|error| Error::new(Kind::Configuration, error.message))?;
        Ok(FabricSurvey {
            version: survey.version,
            offers: survey.providers.into_iter().map(Into::into).collect(),
            problem: survey.choice.as_ref().err().map(|error| error.message.clone()),
            choice: survey.choice.ok().map(Into::into),
        })
    })
}
