//! Reads `[services.NAME]` tables, and finds the services and images that a plan uses.

use std::ops::Range;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::toml_file::Text;
use super::{Plan, SettingsError, SettingsFile, SettingsLayer};
use crate::{ImageReference, Service};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The most services that one check or agent may list. Each of them gets a sandbox of its own.
const MAX_LISTED: usize = 32;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServiceTable {
    /// The shell command that starts the server. With `image`, the default is the image's own
    /// command.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// The service is ready once this TCP port accepts connections.
    #[schemars(with = "Option<u16>")]
    pub port: Option<Spanned<i64>>,
    /// The service is ready once this shell command exits with 0.
    #[schemars(with = "Option<String>")]
    pub ready: Option<Text>,
    /// The OCI image that the service runs in. Default: `worktree.image`.
    #[schemars(with = "Option<String>")]
    pub image: Option<Text>,
    /// Environment variables for `run` and `ready`, with their values.
    #[schemars(with = "IndexMap<String, String>")]
    pub env: IndexMap<Text, Text>,
    /// How long the service may take to become ready. Default: "60s".
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Text>,
}

impl SettingsFile {
    /// Adds a file's services to those of the layers below it. A service cannot be redefined,
    /// because that would also change the checks that list it.
    pub(super) fn add_services(
        &self,
        tables: &IndexMap<Text, ServiceTable>,
        services: &mut IndexMap<String, Service>,
    ) -> Result<(), SettingsError> {
        for (name, table) in tables {
            let service = self.service(name, table)?;
            let lower = services.insert(service.name.clone(), service.clone());
            if lower.is_some_and(|lower| lower != service) {
                let cause = format!("the service {:?} is already defined", service.name);
                let fix = "it cannot be redefined; give this one another name";
                return Err(self.refuse(name.span(), cause, fix));
            }
        }
        Ok(())
    }

    fn service(&self, name: &Text, table: &ServiceTable) -> Result<Service, SettingsError> {
        let refuse = |problem: &str, fix: &str| {
            let cause = format!("the service {:?} {problem}", name.get_ref());
            Err(self.refuse(name.span(), cause, fix))
        };
        if table.run.is_none() && table.image.is_none() {
            return refuse("does not say what to run", "give it `run` or `image`");
        }
        if table.port.is_none() && table.ready.is_none() {
            return refuse("does not say when it is ready", "give it `port` or `ready`");
        }
        let command = |typed: &Option<Text>| typed.as_ref().map(|typed| self.command(typed));
        let port = |typed: &Spanned<i64>| match u16::try_from(*typed.get_ref()) {
            Ok(port @ 1..) => Ok(port),
            _ => Err(self.refuse(typed.span(), "this is not a port", "use 1 to 65535")),
        };
        let timeout = |typed: &Text| self.time_of_up_to_a_day(typed);
        let variable = |(name, value): (&Text, &Text)| {
            if value.get_ref().contains('\0') || value.get_ref().len() > 100_000 {
                let cause = "the value holds a NUL character or is longer than 100,000 bytes";
                return Err(self.refuse(value.span(), cause, "put it in a file"));
            }
            Ok((self.variable(name)?, value.get_ref().clone()))
        };
        let image = table.image.as_ref().map(|typed| self.image(typed));
        let timeout = table.timeout.as_ref().map_or(Ok(DEFAULT_TIMEOUT), timeout);
        Ok(Service {
            name: self.id(name)?.to_owned(),
            run: command(&table.run).transpose()?,
            port: table.port.as_ref().map(port).transpose()?,
            ready: command(&table.ready).transpose()?,
            image: image.transpose()?,
            env: table.env.iter().map(variable).collect::<Result<_, _>>()?,
            timeout_ms: timeout?.as_millis() as u64,
        })
    }

    /// Looks up the services that a check or an agent lists.
    pub(super) fn listed_services(
        &self,
        names: &[Text],
        defined: &IndexMap<String, Service>,
    ) -> Result<Vec<Service>, SettingsError> {
        let mut listed: Vec<Service> = Vec::new();
        for name in names {
            let Some(service) = defined.get(name.get_ref()) else {
                let cause = format!("the service {:?} is not defined", name.get_ref());
                return Err(self.refuse_unknown(name, cause, defined.keys().map(String::as_str)));
            };
            if listed.contains(service) {
                continue;
            }
            if let Some(port) = service.port
                && let Some(other) = listed.iter().find(|other| other.port == Some(port))
            {
                let cause = format!(
                    "the services {:?} and {:?} both use port {port}",
                    other.name, service.name
                );
                return Err(self.refuse(name.span(), cause, "give one of them another port"));
            }
            if listed.len() == MAX_LISTED {
                let cause = format!("more than {MAX_LISTED} services are listed");
                return Err(self.refuse(name.span(), cause, "start several from one script"));
            }
            listed.push(service.clone());
        }
        Ok(listed)
    }

    pub(super) fn image(&self, typed: &Text) -> Result<ImageReference, SettingsError> {
        let fix = "write it as in \"docker.io/library/node:22\" or \"oci:FOLDER\"";
        typed
            .get_ref()
            .parse()
            .map_err(|error| self.refuse(typed.span(), error, fix))
    }
}

impl SettingsLayer {
    /// Returns each image that the layer names, with the position of its string in the file, in the
    /// order of the file.
    pub fn images(&self) -> Result<Vec<(ImageReference, Range<usize>)>, SettingsError> {
        let of_worktrees = self
            .file
            .worktree
            .image
            .iter()
            .filter(|typed| !typed.get_ref().is_empty());
        let of_services = self
            .file
            .services
            .values()
            .flat_map(|service| &service.image);
        let mut typed = Vec::from_iter(of_worktrees.chain(of_services));
        typed.sort_by_key(|typed| typed.span().start);
        typed
            .into_iter()
            .map(|typed| Ok((self.source.image(typed)?, typed.span())))
            .collect()
    }
}

impl Plan {
    /// Returns the image of the worktrees and those of the services, each only once.
    pub fn images(&self) -> impl Iterator<Item = &ImageReference> {
        let of_services = self.services.values().flat_map(|service| &service.image);
        IndexSet::<_>::from_iter(self.worktree.image.iter().chain(of_services)).into_iter()
    }

    /// Replaces every reference to the image `from` with `to`.
    pub fn replace_image(&mut self, from: &ImageReference, to: &ImageReference) {
        let replace = |image: &mut Option<ImageReference>| {
            if image.as_ref() == Some(from) {
                *image = Some(to.clone());
            }
        };
        replace(&mut self.worktree.image);
        for service in self.services_mut() {
            replace(&mut service.image);
        }
    }

    /// Returns the defined services, and the copies of them that checks and agents hold.
    pub(super) fn services_mut(&mut self) -> impl Iterator<Item = &mut Service> {
        let of_checks = self.checks.values_mut().map(|check| &mut check.services);
        let of_agents = self.agents.values_mut().map(|agent| &mut agent.services);
        let copies = of_checks.chain(of_agents).flatten();
        self.services.values_mut().chain(copies)
    }
}
