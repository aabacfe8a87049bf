//! Reads the definition of a service container, from a CI job or from a Compose file.

use std::collections::BTreeMap;

use ropewalk_topology::{ImageReference, shell};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{entries, items, literal_variables, parse_yaml, replace_expressions};
use crate::files::{ProjectFiles, id_prefix};

const COMPOSE_FILES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yaml",
    "docker-compose.yml",
];

/// The images of well-known data stores, each with its port for a service that lists none.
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
    /// The path of the CI file, or of the Compose file if no CI job starts the service.
    pub file: String,
    /// Whether a CI job starts the service for its tests. Otherwise they may well not need it.
    #[serde(skip)]
    pub is_named_by_ci: bool,
    /// The name of the service's table in `ropewalk.toml`.
    pub name: String,
    /// The image that the server runs in.
    pub image: ImageReference,
    /// The port that the server listens on, if it is known.
    pub port: Option<u16>,
    /// The port that the tests connect to, if the definition maps one.
    #[serde(skip)]
    pub host_port: Option<u16>,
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
        let image = [definition, &definition["image"], &definition["name"]]
            .into_iter()
            .find_map(Value::as_str)?;
        let image: ImageReference = without_variable_tag(image).parse().ok()?;
        let program = program_of(&image);
        let ports = items(&definition["ports"]).find_map(host_and_container_port);
        let name = id_prefix(if name.is_empty() { program } else { name });
        let env: BTreeMap<String, String> = [inherited, &definition["env"]]
            .into_iter()
            .flat_map(literal_variables)
            .collect();
        Some(Self {
            file: file.to_owned(),
            name: name.strip_suffix('-')?.to_owned(),
            is_named_by_ci: true,
            port: ports.map(|(_, port)| port).or(usual_port(program)),
            host_port: ports.map(|(port, _)| port),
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
        let (_, services) = read_compose_services(files).unwrap_or_default();
        let starts_all = !services.keys().any(|name| command.has_word(name));
        services
            .iter()
            .filter(|(name, _)| starts_all || command.has_word(name))
            .filter(|(_, definition)| definition["build"].is_null())
            .filter_map(|(name, definition)| Self::read(file, name, definition, &Value::Null))
            .collect()
    }

    /// Returns the data stores of the repository's Compose file.
    pub(super) fn in_compose_file(files: &ProjectFiles) -> Vec<Self> {
        let (file, services) = read_compose_services(files).unwrap_or_default();
        services
            .iter()
            .filter_map(|(name, definition)| Self::read(file, name, definition, &Value::Null))
            .filter(Self::is_data_store)
            .map(|service| Self {
                is_named_by_ci: false,
                ..service
            })
            .collect()
    }

    /// Whether this is a well-known database, cache or message queue.
    pub(crate) fn is_data_store(&self) -> bool {
        usual_port(self.program()).is_some()
    }

    /// Returns the last part of the image's name, such as `postgres`.
    pub(super) fn program(&self) -> &str {
        program_of(&self.image)
    }
}

/// Removes a tag that only the CI system knows, as in `postgres:${{ matrix.version }}`.
fn without_variable_tag(image: &str) -> &str {
    let before_variable = image.split_once('$').map(|(before, _)| before);
    let name_and_tag = before_variable.and_then(|before| before.rsplit_once(':'));
    name_and_tag.map_or(image, |(name, _)| name)
}

fn program_of(image: &ImageReference) -> &str {
    let name = image.name().rsplit('/').next().unwrap_or_default();
    name.split(':').next().unwrap_or_default()
}

fn usual_port(program: &str) -> Option<u16> {
    let mut known = USUAL_PORTS.into_iter();
    known.find_map(|(name, port)| program.starts_with(name).then_some(port))
}

/// Returns the name of the Compose file and its services, by their names. Like Compose, it applies
/// the override file, which is often the one that publishes the ports.
fn read_compose_services(files: &ProjectFiles) -> Option<(&'static str, Map<String, Value>)> {
    let root = files.directory("");
    let dotenv = root.text(".env").unwrap_or_default();
    let read = |name: &str| parse_yaml(&interpolate(root.text(name)?, dotenv));
    let name = COMPOSE_FILES.into_iter().find(|name| root.has(name))?;
    let overrides = read(&name.replace('.', ".override.")).unwrap_or_default();

    let mut services = Map::new();
    for file in [read(name)?, overrides] {
        for (name, definition) in entries(&file["services"]) {
            // Assigning to a key turns a null into a mapping. The variables are kept under `env`,
            // where a CI job's service has them.
            let merged = services.entry(name).or_insert(Value::Null);
            for (key, value) in entries(definition).filter(|(key, _)| *key != "env") {
                merged[key] = value.clone();
            }
            for (variable, value) in environment_of(definition) {
                merged["env"][variable] = value;
            }
        }
    }
    Some((name, services))
}

/// Replaces `${NAME}` and `${NAME:-default}` as Compose does. Only the names of a user, a database
/// and a port are taken from the committed `.env` file, so that no password is copied out of it.
fn interpolate(text: &str, dotenv: &str) -> String {
    let value_of = |expression: &str| {
        let end = expression.find([':', '-', '?']).unwrap_or(expression.len());
        let (name, rest) = expression.split_at(end);
        let may_be_copied = ["_USER", "_DB", "_NAME", "_PORT"].map(|end| name.ends_with(end));
        let mut lines = dotenv.lines().filter(|_| may_be_copied.contains(&true));
        let assigned = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let value = assigned.or(rest.trim_start_matches(':').strip_prefix('-'))?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    };
    replace_expressions(text, "${", "}", value_of)
}

/// Reads the ports of `5432`, `5433:5432` or `127.0.0.1:5433:5432/tcp`.
fn host_and_container_port(mapping: &Value) -> Option<(u16, u16)> {
    let text = mapping.as_str().map_or(mapping.to_string(), str::to_owned);
    let parts = text.trim_end_matches("/tcp").rsplit(':');
    let mut ports = parts.map(|port| port.parse().ok().filter(|port| *port != 0));
    let container = ports.next()??;
    Some((ports.next().flatten().unwrap_or(container), container))
}

/// Returns a Compose service's `environment`, which is a mapping or a list of `NAME=value`.
fn environment_of(definition: &Value) -> Vec<(&str, Value)> {
    let environment = &definition["environment"];
    let mapped = entries(environment).map(|(name, value)| (name, value.clone()));
    let listed = items(environment).filter_map(|item| item.as_str()?.split_once('='));
    mapped
        .chain(listed.map(|(name, value)| (name, value.into())))
        .collect()
}
