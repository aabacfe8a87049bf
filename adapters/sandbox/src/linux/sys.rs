//! The system calls that have no safe wrapper. All of this crate's unsafe code is here.
//!
//! Some of these functions require that the process has a single thread. Only the helper calls
//! them, and it does so before it starts another thread.

use std::ffi::{OsString, c_long};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

/// Converts the C convention of returning -1 and setting `errno` to a `Result`.
fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Closes every descriptor except the standard streams. Call this before anything opens a file.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process owns a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return Ok(());
    }
    let names = std::fs::read_dir("/proc/self/fd")?
        .flatten()
        .map(|entry| entry.file_name());
    let open: Vec<RawFd> = names
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: as above. The listing's own descriptor is already closed, which is harmless.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Makes the allocator return large blocks of memory to the system when they are freed.
///
/// By default glibc starts to keep such blocks, separately for each thread, which nearly doubles
/// the memory of a long run. Call this before any thread starts.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    {
        const LARGE_BYTES: libc::c_int = 128 << 10;
        // SAFETY: `mallopt` takes two integers, and affects only later allocations.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES) };
        // Each thread's own heap reserves 64 MiB of address space, which `ulimit -v` counts.
        let address_space = rustix::process::getrlimit(rustix::process::Resource::As);
        if address_space.current.is_some() {
            // SAFETY: as above.
            unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
        }
    }
}

/// Returns the heap's unused pages to the system. The allocator keeps those of small blocks.
pub fn trim_heap() {
    // SAFETY: `malloc_trim` takes an integer, and touches only memory that has been freed.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Restores the default signal actions. A signal that `nohup` or a similar tool had set to be
/// ignored would otherwise stay ignored in the command.
pub fn reset_signals() {
    for signal in [
        libc::SIGHUP,
        libc::SIGINT,
        libc::SIGQUIT,
        libc::SIGTERM,
        libc::SIGCHLD,
    ] {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads hold.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Returns the child's id in the parent, and `None` in the child. Requires a single thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held by a thread that the child lacks.
    checked(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}

/// Makes the child call `prepare` before it executes the program. Requires a single thread.
pub fn before_exec(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: with one thread, the child may allocate and lock like any process.
    unsafe { command.pre_exec(prepare) };
}

/// Blocks SIGCHLD, and returns a descriptor that becomes readable when that signal arrives. Any
/// child that starts later inherits the blocked signal.
pub fn child_events() -> io::Result<OwnedFd> {
    // SAFETY: zeroes are a valid signal set, it outlives the calls, and the new descriptor has no
    // other owner.
    unsafe {
        let mut signals = zeroed();
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        checked(libc::sigprocmask(
            libc::SIG_BLOCK,
            &signals,
            std::ptr::null_mut(),
        ))?;
        let events = checked(libc::signalfd(
            -1,
            &signals,
            libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
        ))?;
        Ok(OwnedFd::from_raw_fd(events as RawFd))
    }
}

pub fn set_read_only(mount: BorrowedFd, with_submounts: bool) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let mut flags = libc::AT_EMPTY_PATH;
    if with_submounts {
        flags |= libc::AT_RECURSIVE;
    }
    let mount = mount.as_raw_fd();
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads the path and `size` bytes of the attributes.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount,
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    })
    .map(drop)
}

/// Brings up the loopback interface of the network namespace that `socket` belongs to.
pub fn bring_up_loopback(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: zeroes are a valid request, and it is the type that this ioctl reads.
    unsafe {
        let mut request: libc::ifreq = zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &request,
        ))
        .map(drop)
    }
}

pub fn landlock_version() -> io::Result<c_long> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    checked(unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            ASK_VERSION,
        )
    })
}

fn seccomp(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<c_long> {
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    // Without this flag, kernels before 5.16 slow the process down with Spectre mitigations that it
    // does not need.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel copies `len` instructions and keeps no pointer.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })
}

pub fn install_filter(program: &[libc::sock_filter]) -> io::Result<()> {
    seccomp(program, 0).map(drop)
}

/// Installs a filter, and returns the descriptor on which its notifications for the broker arrive.
pub fn install_notifying_filter(program: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: with these flags the result is a new descriptor.
    seccomp(program, flags).map(|listener| unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

pub fn receive_notification(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: the kernel requires zeroes here, and fills in the type that the ioctl's number names.
    unsafe {
        let mut call: libc::seccomp_notif = zeroed();
        checked(libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &mut call,
        ))
        .map(|_| call)
    }
}

pub fn respond_to_notification(
    listener: BorrowedFd,
    answer: &libc::seccomp_notif_resp,
) -> io::Result<()> {
    // SAFETY: the kernel reads the type that the ioctl's number names.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, answer) })
        .map(drop)
}

/// Installs a copy of a descriptor in the process whose call is suspended, and returns its number.
pub fn add_descriptor(
    listener: BorrowedFd,
    request: &libc::seccomp_notif_addfd,
) -> io::Result<i64> {
    let number = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: the kernel reads the type that the ioctl's number names.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), number, request) })
}

/// Gives a socket a filter that drops every incoming packet, and that cannot be removed.
pub fn drop_all_packets(socket: BorrowedFd) -> io::Result<()> {
    fn set<T>(socket: BorrowedFd, option: i32, value: &T) -> io::Result<()> {
        let size = size_of::<T>() as libc::socklen_t;
        let value = std::ptr::from_ref(value).cast();
        // SAFETY: the kernel only reads the value and the instruction that it points to.
        checked(unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, value, size)
        })
        .map(drop)
    }
    let mut keep_no_bytes = libc::sock_filter {
        code: libc::BPF_RET as u16,
        jt: 0,
        jf: 0,
        k: 0,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &mut keep_no_bytes,
    };
    set(socket, libc::SO_ATTACH_FILTER, &program)?;
    set(socket, libc::SO_LOCK_FILTER, &1_i32)
}

fn ptrace(request: impl Into<c_long>, thread: Pid, data: usize) -> io::Result<()> {
    // SAFETY: the requests that are made through this function take `data` as a number, not as an
    // address.
    checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request.into(),
            thread.as_raw_pid(),
            0usize,
            data,
        )
    })
    .map(drop)
}

/// Starts tracing a child and all of its descendants. They are killed if this process dies.
pub fn attach(child: Pid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_EXITKILL;
    ptrace(libc::PTRACE_SEIZE, child, options as usize)
}

/// Resumes a traced thread, and delivers `signal` to it unless that is 0.
pub fn continue_thread(thread: Pid, signal: i32) -> io::Result<()> {
    ptrace(libc::PTRACE_CONT, thread, signal as usize)
}

/// Resumes a thread that has stopped before a call, and stops it again when the call returns.
pub fn continue_until_return(thread: Pid) -> io::Result<()> {
    ptrace(libc::PTRACE_SYSCALL, thread, 0)
}

/// Reads one set of a stopped thread's registers.
pub fn read_registers(thread: Pid, set: usize, into: &mut [u64]) -> io::Result<()> {
    let mut buffer = libc::iovec {
        iov_base: into.as_mut_ptr().cast(),
        iov_len: size_of_val(into),
    };
    let request = c_long::from(libc::PTRACE_GETREGSET);
    // SAFETY: the kernel writes only within `into` and `buffer`, and any bytes are valid there.
    checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request,
            thread.as_raw_pid(),
            set,
            &mut buffer,
        )
    })
    .map(drop)
}

/// Overwrites one set of a stopped thread's registers.
pub fn write_registers<T>(thread: Pid, set: usize, values: &[T]) -> io::Result<()> {
    let mut buffer = libc::iovec {
        iov_base: values.as_ptr().cast_mut().cast(),
        iov_len: size_of_val(values),
    };
    let request = c_long::from(libc::PTRACE_SETREGSET);
    // SAFETY: the kernel only reads `values`, and writes only the length in `buffer`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            request,
            thread.as_raw_pid(),
            set,
            &mut buffer,
        )
    })
    .map(drop)
}

/// Leaves a traced thread stopped after a stop signal, until SIGCONT wakes it.
pub fn leave_stopped(thread: Pid) -> io::Result<()> {
    ptrace(libc::PTRACE_LISTEN, thread, 0)
}

/// The kernel's `ptrace_syscall_info`, as it is filled in for a call that a seccomp filter has
/// stopped.
#[repr(C)]
#[derive(Default)]
pub struct TracedCall {
    _kind: u32,
    pub architecture: u32,
    _instruction_and_stack: [u64; 2],
    pub number: u64,
    pub arguments: [u64; 6],
}

/// Reads the system call at which a traced thread has stopped.
pub fn traced_call(thread: Pid) -> io::Result<TracedCall> {
    const PTRACE_GET_SYSCALL_INFO: c_long = 0x420e;
    let mut call = TracedCall::default();
    let size = size_of_val(&call);
    // SAFETY: the kernel writes at most `size` bytes, and any bytes make a valid `TracedCall`.
    match checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            PTRACE_GET_SYSCALL_INFO,
            thread.as_raw_pid(),
            size,
            &mut call,
        )
    }) {
        // Kernels before Linux 5.3 do not know this request.
        Err(error) if error.raw_os_error() == Some(libc::EIO) => {
            Err(io::ErrorKind::Unsupported.into())
        }
        result => result.map(|_| call),
    }
}

/// Copies from another thread's memory, and returns the number of bytes copied.
pub fn read_memory(thread: Pid, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: into.as_mut_ptr().cast(),
        iov_len: into.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: into.len(),
    };
    // SAFETY: the kernel writes only within `into`, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(thread.as_raw_pid(), &local, 1, &remote, 1, 0) };
    checked(count as c_long).map(|count| count as usize)
}

/// Copies into another thread's memory. This cannot change memory that is mapped read-only.
pub fn write_memory(thread: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: bytes.len(),
    };
    // SAFETY: the kernel only reads `bytes`, and checks the other address itself.
    let count = unsafe { libc::process_vm_writev(thread.as_raw_pid(), &local, 1, &remote, 1, 0) };
    if checked(count as c_long)? as usize == bytes.len() {
        Ok(())
    } else {
        Err(Errno::FAULT.into())
    }
}

/// Copies a NUL-terminated path from another thread's memory.
pub fn read_path(thread: Pid, pointer: u64) -> io::Result<PathBuf> {
    /// A read within one aligned block never crosses into a page that may be unmapped.
    const BLOCK_BYTES: usize = 512;
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let position = pointer.wrapping_add(path.len() as u64);
        let block = &mut [0; BLOCK_BYTES][position as usize % BLOCK_BYTES..];
        read_memory(thread, position, block)?;
        let end = block.iter().position(|&byte| byte == 0);
        path.extend(&block[..end.unwrap_or(block.len())]);
        if end.is_some() {
            return Ok(OsString::from_vec(path).into());
        }
    }
    Err(Errno::NAMETOOLONG.into())
}

/// A System V shared memory segment, which the kernel removes once this value has been dropped and
/// no process has the segment attached. It therefore cannot outlast a helper that is killed.
pub struct SharedSegment {
    pub id: i32,
    /// Where this process has attached the segment, only to keep it alive.
    address: usize,
}

impl SharedSegment {
    pub fn create(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses an unused address for the segment, and nothing reads from it.
        unsafe {
            let id = checked(libc::shmget(libc::IPC_PRIVATE, bytes, 0o600))? as i32;
            let address = checked(libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY) as c_long);
            // Linux still lets processes attach a segment that is marked for removal.
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            Ok(Self {
                id,
                address: address? as usize,
            })
        }
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        // SAFETY: `create` attached the segment at this address, and nothing refers to it.
        unsafe { libc::shmdt(self.address as *const libc::c_void) };
    }
}
