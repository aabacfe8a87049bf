//! Checks the ids of the packages that a user names in a request.

use ropewalk_actors::Error;
use ropewalk_topology::{PackageId, Run, text};

/// Checks the id of a package that the user may have named, as with `--package`.
pub fn find_package(run: &Run, id: Option<&str>) -> Result<Option<PackageId>, Error> {
    id.map(|id| require_package(run, id)).transpose()
}

/// Checks the id of a package that the user has named.
pub fn require_package(run: &Run, id: &str) -> Result<PackageId, Error> {
    let packages = &run.plan().packages;
    if !packages.contains_key(id) {
        return Err(Error::refused(
            format!("the run has no package {id:?}"),
            format!("it has {}", text::list(packages.keys(), 20)),
        ));
    }
    Ok(id.into())
}
