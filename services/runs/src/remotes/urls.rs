//! Interprets the URLs that a repository's own files name.

const NETWORK_SCHEMES: [&str; 4] = ["https", "http", "ssh", "git"];

/// Resolves a submodule's URL against that of the repository that has it, as git does. Only a URL
/// that starts with `./` or `../` is relative.
pub(super) fn resolve(parent: &str, mut url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let mut base = parent.trim_end_matches('/');
    let mut separator = "/";
    loop {
        if let Some(rest) = url.strip_prefix("./") {
            url = rest;
        } else if let Some(rest) = url.strip_prefix("../") {
            url = rest;
            let cut = base.rfind('/').or_else(|| base.rfind(':'));
            (base, separator) = cut.map_or((".", "/"), |at| (&base[..at], &base[at..=at]));
        } else {
            return format!("{base}{separator}{}", url.trim_end_matches('/'));
        }
    }
}

/// Whether git would contact a server for this URL, and neither read a folder nor run a helper.
pub(super) fn is_on_server(url: &str) -> bool {
    host_and_path(url).is_some()
}

/// Whether `server` is the LFS server that Git LFS would work out from the URL of the remote.
pub(super) fn is_lfs_server_of(server: &str, remote: &str) -> bool {
    let repository = |url| {
        let (host, path) = host_and_path(url)?;
        let path = path.trim_matches('/').trim_end_matches("/info/lfs");
        Some((host.to_lowercase(), path.trim_end_matches(".git")))
    };
    repository(server).is_some_and(|server| repository(remote) == Some(server))
}

/// Splits a URL with a network scheme, or one in the form `user@host:path`. The host comes without
/// its user and its port.
fn host_and_path(url: &str) -> Option<(&str, &str)> {
    let (authority, path) = match url.split_once("://") {
        Some((scheme, rest)) if NETWORK_SCHEMES.contains(&scheme) => rest.split_once('/')?,
        Some(_) => return None,
        None if url.contains("::") => return None,
        None => url.split_once(':')?,
    };
    let host = authority.rsplit('@').next()?.split(':').next()?;
    let is_host = !host.is_empty() && !authority.contains('/') && !authority.starts_with('-');
    is_host.then_some((host, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_is_resolved_against_the_parents() {
        for (parent, url, resolved) in [
            (
                "https://h/acme/shop.git",
                "../lib.git",
                "https://h/acme/lib.git",
            ),
            ("https://h/acme/shop/", "./../../x/lib/", "https://h/x/lib"),
            ("https://h/acme/shop", "./lib", "https://h/acme/shop/lib"),
            ("git@h:acme/shop.git", "../lib.git", "git@h:acme/lib.git"),
            ("git@h:acme/shop.git", "../../x/lib.git", "git@h:x/lib.git"),
            ("/srv/shop.git", "../lib.git", "/srv/lib.git"),
            ("/srv/shop.git", "https://h/lib", "https://h/lib"),
        ] {
            assert_eq!(resolve(parent, url), resolved);
        }
    }

    #[test]
    fn a_folder_or_a_helper_is_not_on_a_server() {
        for url in ["https://h/a", "ssh://git@h:22/a", "git://h/a", "git@h:a"] {
            assert!(is_on_server(url), "{url}");
        }
        for url in [
            "/a",
            "a",
            "/a:b",
            "./a:b",
            "file:///a",
            "ext::a",
            "x://h/a",
            "-o:a",
            "ssh:///a",
        ] {
            assert!(!is_on_server(url), "{url}");
        }
    }

    #[test]
    fn a_remotes_lfs_server_has_its_host_and_its_path() {
        let remote = "git@example.com:acme/shop.git";
        for (server, is_own) in [
            ("https://example.com/acme/shop.git/info/lfs", true),
            ("ssh://git@Example.com/acme/shop/", true),
            ("https://example.com/acme/other.git/info/lfs", false),
            ("https://lfs.example.com/acme/shop.git/info/lfs", false),
            ("file:///acme/shop.git", false),
        ] {
            assert_eq!(is_lfs_server_of(server, remote), is_own, "{server}");
        }
    }
}
