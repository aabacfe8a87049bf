//! Starts a server that is installed on the machine in place of the container that CI names.
//!
//! An image is a grant and has to be downloaded, but an installed program needs neither.

use std::collections::BTreeMap;

use ropewalk_topology::Service;

use super::CiService;
use crate::machine::Machine;

/// The same limit as a service gets in a settings file that names none.
const TIMEOUT_MS: u64 = 60_000;

/// Debian keeps PostgreSQL's server programs off the `PATH`. A server that is on it comes first.
const FIND_POSTGRES: &str =
    "command -v initdb || for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done";

impl CiService {
    /// Returns the same service as a command, if the machine has that server.
    pub(crate) fn as_installed(&self, machine: &dyn Machine) -> Option<Service> {
        let port = self.host_port.or(self.port)?;
        let installed = |names: [&'static str; 2]| {
            let mut names = names.into_iter();
            names.find(|name| machine.has_program(name))
        };
        let (run, ready) = match self.program() {
            "postgres" | "postgis" => {
                installed(["initdb", "pg_ctlcluster"])?;
                let ready = format!("pg_isready -h 127.0.0.1 -p {port}");
                (self.start_postgres(port)?, Some(ready))
            }
            "redis" | "valkey" => {
                let server = installed(["redis-server", "valkey-server"])?;
                let options = format!("--bind 127.0.0.1 --port {port} --dir \"$TMPDIR\"");
                (format!("{server} {options}"), None)
            }
            _ => return None,
        };
        Some(Service {
            name: self.name.clone(),
            run: Some(run),
            port: Some(port),
            ready,
            image: None,
            env: BTreeMap::new(),
            timeout_ms: TIMEOUT_MS,
        })
    }

    /// Creates the user and the database that the official image would. Any password is accepted.
    fn start_postgres(&self, port: u16) -> Option<String> {
        let variable = |name| self.env.get(name).map(String::as_str);
        let user = variable("POSTGRES_USER").unwrap_or("postgres");
        let database = variable("POSTGRES_DB").unwrap_or(user);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        if !user.chars().chain(database.chars()).all(is_plain) {
            return None;
        }
        let data = "-D \"$TMPDIR/data\"";
        let mut lines = vec![
            FIND_POSTGRES.to_owned(),
            format!("initdb {data} --no-sync --no-locale -E UTF8 --auth=trust --username={user}"),
        ];
        if database != "postgres" {
            let create = format!("CREATE DATABASE \"{database}\"");
            lines.push(format!(
                "echo '{create}' | postgres --single {data} -F postgres"
            ));
        }
        lines.push(format!(
            "exec postgres {data} -F -k \"$TMPDIR\" -h 127.0.0.1 -p {port}"
        ));
        Some(lines.join("\n"))
    }
}
