//! Reads the `#!` line of a script, and builds the arguments that the kernel would give to its
//! interpreter.
//!
//! The kernel opens an interpreter without any system call that names it, so that path cannot be
//! redirected. A script whose interpreter is in `/tmp`, as in a virtualenv there, is therefore
//! started by executing the interpreter itself.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use super::sys;

/// How much of a script the kernel reads to find the interpreter.
const LINE_BYTES: usize = 256;
/// A script that is given more arguments than this is left to the kernel.
const MAX_ARGUMENTS: usize = 400;
const POINTER_BYTES: usize = size_of::<u64>();

/// The words of a `#!` line: the interpreter's path, and at most one option.
pub struct InterpreterLine(Vec<Vec<u8>>);

impl InterpreterLine {
    /// Returns `None` unless `script` is an executable file that starts with such a line.
    pub fn read(script: &Path) -> Option<Self> {
        let metadata = script.metadata().ok()?;
        if !metadata.is_file() || metadata.mode() & 0o100 == 0 {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = rustix::fs::open(script, flags, Mode::empty()).ok()?;
        let mut start = [0; LINE_BYTES];
        let count = rustix::io::read(file, &mut start).ok()?;
        let (line, _) = start[..count].strip_prefix(b"#!")?.split_once_str("\n")?;
        let words = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
        Some(Self(words.map(|word| word.trim_ascii().to_vec()).collect()))
    }

    pub fn interpreter(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0[0]))
    }

    /// Returns the interpreter's `argv`, as it has to be stored at `address` in the thread's
    /// memory. `call` has the arguments of the thread's `execve`.
    pub fn argv(&self, thread: Pid, call: &[u64; 6], address: u64) -> io::Result<Vec<u8>> {
        let [script, old_argv, ..] = *call;
        let mut passed_on = vec![script];
        while passed_on.last() != Some(&0) {
            if passed_on.len() > MAX_ARGUMENTS {
                return Err(io::ErrorKind::ArgumentListTooLong.into());
            }
            let mut pointer = [0; POINTER_BYTES];
            let position = old_argv.wrapping_add((passed_on.len() * POINTER_BYTES) as u64);
            sys::read_memory(thread, position, &mut pointer)?;
            passed_on.push(u64::from_ne_bytes(pointer));
        }
        // The pointers come first, and are followed by the text of the new words.
        let text_address = address + ((self.0.len() + passed_on.len()) * POINTER_BYTES) as u64;
        let mut pointers = Vec::new();
        let mut text = Vec::new();
        for word in &self.0 {
            pointers.push(text_address + text.len() as u64);
            text.extend(word.iter().chain(&[0]));
        }
        let pointers = pointers.into_iter().chain(passed_on);
        Ok(pointers.flat_map(u64::to_ne_bytes).chain(text).collect())
    }
}
