//! Changes the paths and ports in a traced command's system calls. This gives a command in the
//! Landlock tier its own `/tmp`, `/dev/shm` and TCP ports.
//!
//! Nothing here protects the host. A call that is not rewritten is still checked by Landlock or by
//! the broker, and so is one that is.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::Pid;

use super::private_ports::PrivatePorts;
use super::redirects::{FollowSymlinks, Redirects};
use super::registers::Registers;
use super::script_interpreter::InterpreterLine;
use super::sockets::SocketAddress;
use super::sys::{self, TracedCall};
use super::terminals;
use super::traced_calls::path_arguments;

/// The space for one changed argument in a thread's buffer.
const SLOT_BYTES: usize = libc::PATH_MAX as usize;
/// No call has more than this many arguments that are changed.
const SLOTS: usize = 2;
/// The position of the port in an IPv4 or IPv6 `sockaddr`.
const PORT_OFFSET: usize = 2;

/// Rewrites the calls of one command.
pub struct CallRewriter {
    redirects: Redirects,
    /// `None` if the command may use any port of the host.
    ports: Option<PrivatePorts>,
    threads: HashMap<Pid, ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    /// The address of the memory that holds the thread's changed arguments. The thread's stack
    /// cannot be used for that, because Go runs on stacks that may have no space left.
    buffer: Option<u64>,
    pending: Option<AfterCall>,
}

/// What has to be done when a thread's current call returns.
enum AfterCall {
    /// The call was replaced by one that allocates the buffer, and has to be made again.
    Repeat(Box<Registers>, u64),
    RestoreArguments([u64; 6]),
    /// The call writes a socket's address here, which has to show the port that was asked for.
    ShowAskedPort {
        address: u64,
        length: u64,
    },
}

/// New content for the memory that an argument points to.
struct Replacement {
    argument: usize,
    bytes: Vec<u8>,
}

impl Replacement {
    fn of_path(argument: usize, path: &Path) -> Self {
        let bytes = [path.as_os_str().as_bytes(), b"\0"].concat();
        Self { argument, bytes }
    }
}

impl CallRewriter {
    pub fn new(redirects: Redirects, ports: Option<PrivatePorts>) -> Self {
        Self {
            redirects,
            ports,
            threads: HashMap::new(),
        }
    }

    /// Forgets a thread that has ended, is new, or has executed another program.
    pub fn forget(&mut self, thread: Pid) {
        self.threads.remove(&thread);
    }

    /// Whether [`Self::after_call`] has to be called when the thread's current call returns.
    pub fn awaits_return(&self, thread: Pid) -> bool {
        let state = self.threads.get(&thread);
        state.is_some_and(|state| state.pending.is_some())
    }

    /// Rewrites the call before which a thread has stopped. If anything is changed,
    /// `call.arguments` is updated to match.
    pub fn before_call(&mut self, thread: Pid, call: &mut TracedCall) -> io::Result<()> {
        let mut arguments = call.arguments;
        let replacements = match call.number as i64 {
            libc::SYS_bind => Vec::from_iter(self.replace_address(thread, &mut arguments)?),
            libc::SYS_getsockname | libc::SYS_getpeername => {
                if self.ports.as_ref().is_some_and(PrivatePorts::has_moved_any) {
                    let [_, address, length, ..] = arguments;
                    let length = read_u32(thread, length)?.into();
                    self.state(thread).pending = Some(AfterCall::ShowAskedPort { address, length });
                }
                return Ok(());
            }
            number => self.replace_paths(thread, number, &mut arguments)?,
        };
        if replacements.is_empty() && arguments == call.arguments {
            return Ok(());
        }
        let mut registers = Registers::read(thread)?;
        let state = self.state(thread);
        for (slot, Replacement { argument, bytes }) in replacements.iter().enumerate() {
            let Some(buffer) = state.buffer else {
                state.pending = Some(AfterCall::Repeat(registers.clone().into(), call.number));
                return allocate_buffer(thread, registers);
            };
            arguments[*argument] = buffer + (slot * SLOT_BYTES) as u64;
            sys::write_memory(thread, arguments[*argument], bytes)?;
        }
        registers.set_arguments(arguments);
        registers.write(thread)?;
        state.pending = Some(AfterCall::RestoreArguments(call.arguments));
        call.arguments = arguments;
        Ok(())
    }

    /// Finishes the work on a call that has returned.
    pub fn after_call(&mut self, thread: Pid) -> io::Result<()> {
        let mut registers = Registers::read(thread)?;
        let state = self.state(thread);
        match state.pending.take() {
            Some(AfterCall::Repeat(original, number)) if registers.result() > 0 => {
                state.buffer = Some(registers.result() as u64);
                original.repeat_call(thread, number)
            }
            // The original call fails with the error of the allocation.
            Some(AfterCall::Repeat(original, _)) => {
                registers.restore_arguments(original.arguments());
                registers.write(thread)
            }
            Some(AfterCall::RestoreArguments(arguments)) => {
                registers.restore_arguments(arguments);
                registers.write(thread)
            }
            Some(AfterCall::ShowAskedPort { address, length }) if registers.result() == 0 => {
                self.show_asked_port(thread, address, length)
            }
            Some(AfterCall::ShowAskedPort { .. }) | None => Ok(()),
        }
    }

    fn state(&mut self, thread: Pid) -> &mut ThreadState {
        self.threads.entry(thread).or_default()
    }

    fn replace_paths(
        &self,
        thread: Pid,
        number: i64,
        arguments: &mut [u64; 6],
    ) -> io::Result<Vec<Replacement>> {
        let mut replacements = Vec::new();
        for argument in path_arguments(number) {
            let Some(index) = argument.path else {
                continue;
            };
            let path = sys::read_path(thread, arguments[index])?;
            if terminals::OPEN_CALLS.contains(&number) && terminals::number_in(&path).is_some() {
                arguments[terminals::MARK_ARGUMENT] = terminals::MARK as u64;
            }
            let dir = argument.dir_in(arguments);
            let follow = argument.symlinks_followed(arguments);
            if let Some(path) = self.redirects.for_thread(thread, dir, &path, follow)? {
                if number == libc::SYS_execve
                    && let Some(for_script) = self.replace_script(thread, &path, arguments)?
                {
                    return Ok(for_script);
                }
                replacements.push(Replacement::of_path(index, &path));
            }
        }
        replacements.retain(|replacement| replacement.bytes.len() <= SLOT_BYTES);
        Ok(replacements)
    }

    /// Returns the arguments with which `execve` runs the interpreter of `script`, if that is
    /// redirected too.
    fn replace_script(
        &self,
        thread: Pid,
        script: &Path,
        arguments: &[u64; 6],
    ) -> io::Result<Option<Vec<Replacement>>> {
        let Some(line) = InterpreterLine::read(script) else {
            return Ok(None);
        };
        let follow = FollowSymlinks::All;
        let named = line.interpreter();
        let Some(interpreter) = self
            .redirects
            .for_thread(thread, libc::AT_FDCWD, named, follow)?
        else {
            return Ok(None);
        };
        // Without a buffer, the result is discarded and the call is repeated.
        let buffer = self.threads.get(&thread).and_then(|state| state.buffer);
        let second_slot = buffer.unwrap_or(0) + SLOT_BYTES as u64;
        let argv = Replacement {
            argument: 1,
            bytes: line.argv(thread, arguments, second_slot)?,
        };
        let program = Replacement::of_path(0, &interpreter);
        Ok((program.bytes.len() <= SLOT_BYTES).then(|| vec![program, argv]))
    }

    /// Returns the address that a call to `bind` should use, if that differs from the one given.
    fn replace_address(
        &self,
        thread: Pid,
        arguments: &mut [u64; 6],
    ) -> io::Result<Option<Replacement>> {
        let mut bytes = read_address(thread, arguments[1], arguments[2])?;
        match (SocketAddress::parse(&bytes), &self.ports) {
            (Some(SocketAddress::Ip(address)), Some(ports)) => {
                let socket = format!("/proc/{}/fd/{}", thread.as_raw_pid(), arguments[0] as i32);
                let port = ports.port_to_bind(address.port(), socket.as_ref())?;
                if port == address.port() {
                    return Ok(None);
                }
                bytes[PORT_OFFSET..][..2].copy_from_slice(&port.to_be_bytes());
            }
            (Some(SocketAddress::Path(path)), _) => {
                let follow = FollowSymlinks::AllButLast;
                let cwd = libc::AT_FDCWD;
                let Some(path) = self.redirects.for_thread(thread, cwd, &path, follow)? else {
                    return Ok(None);
                };
                bytes.truncate(size_of::<libc::sa_family_t>());
                bytes.extend(path.as_os_str().as_bytes());
                // The kernel refuses an address that has become too long.
                bytes.truncate(SLOT_BYTES);
                arguments[2] = bytes.len() as u64;
            }
            _ => return Ok(None),
        }
        Ok(Some(Replacement { argument: 1, bytes }))
    }

    fn show_asked_port(&self, thread: Pid, pointer: u64, length: u64) -> io::Result<()> {
        if let Some(ports) = &self.ports
            && let Some(SocketAddress::Ip(address)) =
                SocketAddress::parse(&read_address(thread, pointer, length)?)
        {
            let asked = ports.asked_port(address.port()).to_be_bytes();
            sys::write_memory(thread, pointer + PORT_OFFSET as u64, &asked)?;
        }
        Ok(())
    }
}

/// Makes the thread call `mmap` in place of its current call.
fn allocate_buffer(thread: Pid, registers: Registers) -> io::Result<()> {
    let bytes = (SLOTS * SLOT_BYTES) as u64;
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    let arguments = [0, bytes, protection, flags, u64::MAX, 0];
    registers.replace_call(thread, libc::SYS_mmap as u64, arguments)
}

fn read_address(thread: Pid, pointer: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (length as u32 as usize).min(size_of::<libc::sockaddr_storage>())];
    let count = sys::read_memory(thread, pointer, &mut bytes)?;
    bytes.truncate(count);
    Ok(bytes)
}

fn read_u32(thread: Pid, pointer: u64) -> io::Result<u32> {
    let mut bytes = [0; 4];
    sys::read_memory(thread, pointer, &mut bytes)?;
    Ok(u32::from_ne_bytes(bytes))
}
