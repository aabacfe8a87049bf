//! Writes the files that a command sees in place of the host's `/etc/passwd` and
//! `/etc/resolv.conf`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;

use crate::command::{Network, SandboxCommand};
use crate::os;

/// Where programs look up users.
pub const PASSWORD_FILE: &str = "/etc/passwd";

/// A file of the system that a command sees with other content.
pub struct ReplacedFile {
    /// The path at which programs look for the file.
    pub at: &'static Path,
    /// The host file with the content.
    pub source: PathBuf,
}

/// Writes the files for one command. `home` is its private home, at the path where it sees that.
/// `password_file` is the host path of the system's or the image's own list of users.
pub fn write(
    command: &SandboxCommand,
    user: &User,
    home: &Path,
    password_file: Option<PathBuf>,
) -> io::Result<Vec<ReplacedFile>> {
    let users = password_file
        .and_then(|path| fs::read(path).ok())
        .unwrap_or_default();
    let mut contents = vec![(PASSWORD_FILE, "passwd", with_home(&users, user, home))];
    if command.network == Network::Granted {
        // `use-vc` makes the C library and Go ask over TCP, which the helper can answer in both
        // tiers.
        let settings = format!("nameserver {}\noptions use-vc\n", os::NAME_SERVER.ip());
        contents.push((os::RESOLVER_SETTINGS, "resolv.conf", settings.into()));
    }
    let mut files = Vec::new();
    for (at, name, content) in contents {
        let source = command.temporary.join(name);
        fs::write(&source, content)?;
        files.push(ReplacedFile {
            at: Path::new(at),
            source,
        });
    }
    Ok(files)
}

/// The user that a command runs as.
pub struct User<'a> {
    pub name: &'a [u8],
    pub id: u32,
    pub group: u32,
}

/// Returns the password file `users`, with `home` as the home of `user`. Java and ssh take the home
/// from there and ignore `$HOME`. A user who is missing, as one from LDAP is, gets an entry.
fn with_home(users: &[u8], user: &User, home: &Path) -> Vec<u8> {
    let home = home.as_os_str().as_bytes();
    if [home, user.name].concat().find_byteset(":\n").is_some() {
        // The file's format has no way to quote these characters.
        return users.to_vec();
    }
    let id = user.id.to_string();
    let mut is_listed = false;
    let mut file = Vec::new();
    for line in users.lines() {
        let mut fields: Vec<&[u8]> = line.split_str(":").collect();
        if let [_, _, listed_id, _, _, listed_home, _] = &mut fields[..]
            && *listed_id == id.as_bytes()
        {
            *listed_home = home;
            is_listed = true;
        }
        file.extend(bstr::join(":", fields));
        file.push(b'\n');
    }
    if !is_listed {
        let ids = format!(":x:{id}:{}::", user.group);
        file.extend([user.name, ids.as_bytes(), home, b":/bin/sh\n"].concat());
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_entry_changes_and_a_missing_one_is_added() {
        let users = "root:x:0:0:root:/root:/bin/bash\nann:x:7:0::/home/ann:/bin/zsh\n";
        let changed = |id, home: &str| {
            let user = User {
                name: b"bob",
                id,
                group: 5,
            };
            String::from_utf8(with_home(users.as_bytes(), &user, home.as_ref())).unwrap()
        };
        assert_eq!(changed(0, "/h"), users.replace("/root", "/h"));
        assert_eq!(changed(8, "/h"), format!("{users}bob:x:8:5::/h:/bin/sh\n"));
        assert_eq!(changed(0, "/a:b"), users);
    }
}
