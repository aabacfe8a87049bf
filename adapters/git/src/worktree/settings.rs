//! Summarizes the settings that affect a checkout, for use in cache keys.

use std::env;

use ropewalk_types::Digest;

use crate::Repository;

impl Repository {
    /// Returns a digest that changes whenever the same commit would be checked out differently. It
    /// belongs in the key of a cached checkout.
    pub fn checkout_settings_digest(&self) -> Digest {
        let config = &self.config;
        let endings = ["core.autocrlf", "core.eol"].map(|name| config.get(name));
        let filters: Vec<_> = config.section("filter").collect();
        let is_cloned = |name: &&str| self.module_dirs(name).iter().any(|clone| clone.exists());
        let submodules: Vec<_> = config
            .section("submodule")
            .map(|(name, ..)| name)
            .filter(is_cloned)
            .collect();
        let skips_lfs = env::var_os("GIT_LFS_SKIP_SMUDGE");
        // An isolated repository must not reuse anything that was made at another commit, because
        // what setup built there would reveal that commit's code.
        let isolated_at = self.isolated_odb.as_ref().map(|odb| &odb.base);
        let settings = format!(
            "{:?}",
            (endings, filters, submodules, skips_lfs, isolated_at)
        );
        let given_submodules: Vec<_> = (self.given_submodules.iter())
            .map(|(path, clone)| {
                Digest::of_parts([path.as_bytes(), clone.checkout_settings_digest().as_ref()])
            })
            .collect();
        let parts = [
            settings.as_bytes(),
            &config.global_attributes,
            &config.info_attributes,
        ];
        Digest::of_parts(
            parts
                .into_iter()
                .chain(given_submodules.iter().map(AsRef::as_ref)),
        )
    }
}
