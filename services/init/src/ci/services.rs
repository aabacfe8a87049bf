//! Reads the definition of a service container, from a CI job or from a Compose file.

use std::collections::BTreeMap;

use ropewalk_topology::{ImageReference, shell};
use serde::Serialize;
use serde_json::Value;

use super::{entries, items, literal_variables, parse_yaml};
use crate::files::{ProjectFiles, id_prefix};

const COMPOSE_FILES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
];

/// The ports of well-known images, for a service that lists none.
const USUAL_PORTS: [(&str, u16); 9] = [
    ("postgres", 5432),
    ("postgis", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("valkey", 6379),
    ("mongo", 27017),
    ("memcached", 11211),
    ("rabbitmq", 5672),
];

/// A server that a CI job starts for its tests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CiService {
    /// The path of the CI file.
    pub file: String,
    /// The name of the service's table in `ropewalk.toml`.
    pub name: String,
    /// The image that the server runs in.
    pub image: ImageReference,
    /// The port that the server listens on, if it is known.
    pub port: Option<u16>,
    /// The server's environment variables, without those that refer to a secret.
    pub env: BTreeMap<String, String>,
}

impl CiService {
    /// `definition` is an image's name, or a mapping that has one. A service without a `name` is
    /// named after its image. It also gets the `inherited` variables.
    pub(super) fn read(
        file: &str,
        name: &str,
        definition: &Value,
        inherited: &Value,
    ) -> Option<Self> {
        let image: ImageReference = [definition, &definition["image"], &definition["name"]]
            .into_iter()
            .find_map(Value::as_str)?
            .parse()
            .ok()?;
        let program = image.name().rsplit('/').next()?.split(':').next()?;
        let usual_port = USUAL_PORTS
            .into_iter()
            .find(|(known, _)| program.starts_with(known))
            .map(|(_, port)| port);
        let name = id_prefix(if name.is_empty() { program } else { name });
        let mut env: BTreeMap<String, String> = [inherited, &definition["env"]]
            .into_iter()
            .flat_map(literal_variables)
            .collect();
        env.extend(literal_variables(&compose_environment(definition)));
        Some(Self {
            file: file.to_owned(),
            name: name.strip_suffix('-')?.to_owned(),
            port: items(&definition["ports"])
                .find_map(container_port)
                .or(usual_port),
            env,
            image,
        })
    }

    /// Returns the services of the repository's Compose file that `script` starts with
    /// `docker compose up`. Those that are built from a Dockerfile are left out.
    pub(super) fn started_with_compose(
        file: &str,
        script: &str,
        files: &ProjectFiles,
    ) -> Vec<Self> {
        let commands = shell::commands(script);
        let Some(command) = commands.iter().find(|command| {
            (command.has_word("compose") || command.has_word("docker-compose"))
                && command.has_word("up")
        }) else {
            return Vec::new();
        };
        let root = files.directory("");
        let compose = COMPOSE_FILES.iter().find_map(|name| root.text(name));
        let compose = compose.and_then(parse_yaml).unwrap_or_default();
        let starts_all = !entries(&compose["services"]).any(|(name, _)| command.has_word(name));
        entries(&compose["services"])
            .filter(|(name, _)| starts_all || command.has_word(name))
            .filter(|(_, definition)| definition["build"].is_null())
            .filter_map(|(name, definition)| Self::read(file, name, definition, &Value::Null))
            .collect()
    }
}

/// Reads the last port of `5432`, `5433:5432` or `127.0.0.1:5433:5432/tcp`.
fn container_port(mapping: &Value) -> Option<u16> {
    let text = mapping.as_str().map_or(mapping.to_string(), str::to_owned);
    let port = text.trim_end_matches("/tcp").rsplit(':').next()?;
    port.parse().ok().filter(|port| *port != 0)
}

/// Returns a Compose service's `environment` as a mapping. It may be a list of `NAME=value`.
fn compose_environment(definition: &Value) -> Value {
    let environment = &definition["environment"];
    if environment.is_object() {
        return environment.clone();
    }
    items(environment)
        .filter_map(|item| item.as_str()?.split_once('='))
        .collect()
}
