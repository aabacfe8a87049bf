//! Makes a program of the host, such as the user's agent CLI, runnable inside an image.
//!
//! The program and its interpreter appear under a directory of their own, so that they hide nothing
//! of the image and the commands that the program runs are still the image's. Shared libraries come
//! from the image, and from the host only where the image has none, as on Alpine.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::environment::Environment;
use crate::image::Image;

/// The host's `/a/b` appears at this path followed by `/a/b`.
const HOST_AT: &str = "/run/ropewalk/host";
/// The directory for `cat`, if the image has none. An agent CLI gets its prompt through it.
const TOOLS_AT: &str = "/run/ropewalk/bin";
/// Linux reads no more than this of a script's `#!` line.
const MAX_SHEBANG_BYTES: u64 = 256;

/// Adds a program to `image`, and returns the words of the command that starts it there.
///
/// `command` is the program, which may come after its interpreter, and `reads` has the other files
/// and directories that it needs. Nothing is added that overlaps a path in `hidden`.
pub fn add_to_image(
    image: &mut Image,
    command: &[PathBuf],
    reads: &[PathBuf],
    hidden: &[PathBuf],
    environment: &Environment,
) -> Vec<PathBuf> {
    let mut needed: Vec<PathBuf> = [command, reads].concat();
    let mut executables: Vec<PathBuf> = command.iter().take(1).cloned().collect();
    let mut words = Vec::new();
    if let Some((name, arguments)) = command.first().and_then(|program| interpreter_of(program)) {
        let is_shell = name.ends_with("sh") || name.ends_with("bash");
        let in_image = name
            .file_name()
            .filter(|_| is_shell)
            .and_then(|name| image.find_program(name.as_ref()));
        if let Some(shell) = in_image {
            words.push(shell);
        } else if let Some(interpreter) = find_on_host(&name, environment) {
            // An interpreter finds its standard library from its own path.
            needed.extend(
                interpreter
                    .ancestors()
                    .nth(2)
                    .map(|prefix| prefix.join("lib")),
            );
            needed.push(interpreter.clone());
            words.push(relocated(&interpreter));
            executables = vec![interpreter];
        }
        words.extend(arguments);
    }
    words.extend(command.iter().map(|path| relocated(path)));

    let overlaps = |path: &Path| {
        hidden
            .iter()
            .any(|dir| dir.starts_with(path) || path.starts_with(dir))
    };
    for path in needed
        .into_iter()
        .filter(|path| path.exists() && !overlaps(path))
    {
        image.host_paths.insert(relocated(&path), path);
    }
    if image.find_program("cat".as_ref()).is_none()
        && let Some(cat) = find_on_host("cat".as_ref(), environment)
    {
        image
            .host_paths
            .insert(Path::new(TOOLS_AT).join("cat"), cat.clone());
        image.append_to_path(TOOLS_AT);
        executables.push(cat);
    }
    for library in executables
        .iter()
        .flat_map(|program| shared_libraries(program))
    {
        if let Some(at) = image.missing_at(&library) {
            image.host_paths.insert(at, library);
        }
    }
    words
}

fn relocated(path: &Path) -> PathBuf {
    Path::new(HOST_AT).join(path.strip_prefix("/").unwrap_or(path))
}

/// Returns the interpreter that a script's `#!` line names, and the arguments that follow it.
fn interpreter_of(script: &Path) -> Option<(PathBuf, Vec<PathBuf>)> {
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(MAX_SHEBANG_BYTES)
        .read_to_end(&mut start)
        .ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let words = text.lines().next()?.split_whitespace();
    let mut words = words
        .skip_while(|word| word.ends_with("/env") || *word == "-S")
        .map(PathBuf::from);
    Some((words.next()?, words.collect()))
}

/// Returns the real path of a program, given its name or its absolute path.
fn find_on_host(name: &Path, environment: &Environment) -> Option<PathBuf> {
    let dirs = environment.program_dirs().chain(["/bin".into()]);
    dirs.map(|dir| dir.join(name))
        .find(|path| path.is_file())?
        .canonicalize()
        .ok()
}

/// Returns the dynamic loader and the libraries that `program` is linked to. A static program or a
/// script has none.
fn shared_libraries(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("/usr/bin/ldd")
        .arg(program)
        .env_clear()
        .stdin(Stdio::null())
        .output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    // A line is either `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`.
    let path_in = |line: &str| {
        let (names, _address) = line.rsplit_once(" (0x")?;
        let path = names.rsplit("=> ").next()?.trim();
        path.starts_with('/').then(|| PathBuf::from(path))
    };
    String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(path_in)
        .collect()
}
