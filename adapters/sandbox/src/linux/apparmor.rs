//! The AppArmor profile that lets Ropewalk create user namespaces on Ubuntu 23.10 and later.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The command that installs and loads the profile for the `ropewalk` on `PATH`.
pub const INSTALL_COMMAND: &str = "ropewalk doctor --apparmor-profile | sudo tee \
    /etc/apparmor.d/ropewalk && sudo apparmor_parser --replace /etc/apparmor.d/ropewalk";

/// Returns the profile for the program at this absolute path, which must not contain a symlink.
pub fn apparmor_profile(program: &Path) -> String {
    // The path is a pattern, in which `?` stands for any one byte.
    let plain_or_any = |&byte: &u8| match byte {
        b'/' | b'.' | b'_' | b'-' | b' ' => char::from(byte),
        _ if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '?',
    };
    let pattern: String = program
        .as_os_str()
        .as_bytes()
        .iter()
        .map(plain_or_any)
        .collect();
    format!(
        "\
# Lets Ropewalk create the user namespaces that its sandbox uses. It restricts nothing.
# Ropewalk itself keeps the commands that it runs from creating further user namespaces.

abi <abi/4.0>,
include <tunables/global>

profile ropewalk \"{pattern}\" flags=(unconfined) {{
  userns,

  include if exists <local/ropewalk>
}}
"
    )
}
