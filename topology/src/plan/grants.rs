//! Finds the grants in a settings file.

use std::ops::Range;

use super::toml_file::{File, SandboxTable, WorktreeTable};

impl File {
    /// Returns the key and the position of every value that lets something through the sandbox or
    /// changes where money goes, in the order of the file.
    pub(super) fn grants(&self) -> Vec<(&'static str, Range<usize>)> {
        let mut found = Vec::new();

        // The tables are destructured so that a new key cannot be overlooked here.
        let WorktreeTable {
            image,
            setup,
            warmup,
            inputs,
            carry,
            network,
        } = &self.worktree;
        let listed = [inputs, carry, network].into_iter().flatten().flatten();
        for value in listed.chain(setup).chain(warmup) {
            found.push(("worktree", value.span()));
        }

        let of_services = self.services.values().map(|service| &service.image);
        for value in of_services.chain([image]).flatten() {
            found.push(("image", value.span()));
        }

        let of_agents = self.agents.values().map(|agent| &agent.sandbox);
        let of_checks = self.checks.values().map(|check| &check.sandbox);
        let of_servers = self.mcp.values().map(|server| &server.sandbox);
        let tables = of_agents.chain(of_checks).chain(of_servers);
        for table in tables.chain([&self.sandbox]) {
            let SandboxTable {
                reads,
                env,
                network,
            } = table;
            for value in [reads, env, network].into_iter().flatten().flatten() {
                found.push(("sandbox", value.span()));
            }
        }

        for server in self.mcp.values() {
            found.extend(server.grant_spans().map(|span| ("mcp", span)));
        }

        for agent in self.agents.values() {
            found.extend(agent.mcp.iter().map(|server| ("mcp", server.span())));
            if let Some(url) = &agent.base_url {
                found.push(("base_url", url.span()));
            }
            if let Some(variable) = &agent.api_key_env {
                found.push(("api_key_env", variable.span()));
            }
            for (name, value) in &agent.headers {
                found.push(("headers", name.span().start..value.span().end));
            }
            if let Some(login) = &agent.login
                && *login.get_ref()
            {
                found.push(("login", login.span()));
            }
            found.extend(agent.args.iter().map(|argument| ("args", argument.span())));
            if let Some(hooks) = &agent.hooks
                && *hooks.get_ref()
            {
                found.push(("hooks", hooks.span()));
            }
            if let Some(price) = &agent.price {
                found.push(("price", price.input.span()));
            }
        }
        found.sort_by_key(|(_, span)| span.start);
        found
    }
}
