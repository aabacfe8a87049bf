//! Reads a `package.json`.

use serde_json::Value;

/// The scripts besides `prepare` that npm runs for the project itself during an install.
const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepublish"];

/// A `prepare` script that runs only one of these installs git hooks, and builds nothing.
const HOOK_INSTALLERS: [&str; 3] = ["husky", "lefthook", "simple-git-hooks"];

/// A parsed `package.json`.
pub(super) struct Manifest {
    json: Value,
}

impl Manifest {
    /// An invalid manifest is treated as empty, because the install reports what is wrong with it.
    pub fn parse(text: &str) -> Self {
        Self {
            json: serde_json::from_str(text).unwrap_or_default(),
        }
    }

    pub fn script(&self, name: &str) -> Option<&str> {
        self.json["scripts"][name].as_str()
    }

    /// Returns the `test` script, unless it is empty or is the placeholder that `npm init` writes.
    pub fn test_script(&self) -> Option<&str> {
        self.script("test")
            .filter(|script| !script.trim().is_empty() && !script.contains("no test specified"))
    }

    pub fn has_install_script(&self) -> bool {
        INSTALL_SCRIPTS
            .iter()
            .any(|name| self.script(name).is_some())
    }

    pub fn builds_in_prepare(&self) -> bool {
        let Some(script) = self.script("prepare") else {
            return false;
        };
        let has_several_commands = script.contains(['&', ';']);
        has_several_commands || !HOOK_INSTALLERS.iter().any(|name| script.contains(name))
    }

    /// Returns the `packageManager` field, such as `pnpm@9.1.0`, which is empty if it is not set.
    pub fn package_manager(&self) -> &str {
        self.json["packageManager"].as_str().unwrap_or_default()
    }

    pub fn has_workspaces(&self) -> bool {
        !self.json["workspaces"].is_null()
    }

    pub fn depends_on(&self, package: &str) -> bool {
        ["dependencies", "devDependencies"]
            .iter()
            .any(|table| self.json[table][package].is_string())
    }
}
