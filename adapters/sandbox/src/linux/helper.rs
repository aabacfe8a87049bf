//! The helper process, which confines a command, runs it, and reports how it ended.

use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use ropewalk_types::Exit;
use rustix::net::RecvFlags;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::broker::SyscallBroker;
use super::call_rewriter::CallRewriter;
use super::process_tree::ProcessTree;
use super::redirects::Redirects;
use super::tracer::Tracer;
use super::{
    cpu_limit, fd_passing, landlock, namespaces, probe, rootfs, seccomp, sys, unprivileged_user,
};
use crate::command::Network;
use crate::error::IoContext;
use crate::file_tree;
use crate::helper_protocol::{
    CREATE_NETWORK_FLAG, Confinement, HELPER_FLAG, HelperError, HelperReport, HelperRequest,
    HelperResponse, LandlockRules, MountTable, RefusedConnections,
};

/// Acts as the sandbox's helper if this process was started as one, and then never returns.
///
/// Call this first in `main`, before any thread starts.
pub fn run_helper_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != HELPER_FLAG) {
        return;
    }
    let sent = match arguments.next() {
        Some(flag) if flag == CREATE_NETWORK_FLAG => control_socket().and_then(|control| {
            let created = namespaces::create_shared_network(&control);
            send_response(&control, &created.map_err(HelperError::from))
        }),
        Some(dir) => send_response(io::stdout(), &probe::try_namespaces(dir.as_ref())),
        None => control_socket().and_then(|control| {
            let response: HelperResponse = run(&control).map_err(HelperError::from);
            send_response(&control, &response)
        }),
    };
    std::process::exit(sent.is_err().into())
}

fn control_socket() -> io::Result<UnixStream> {
    sys::close_inherited()?;
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

fn send_response(mut writer: impl Write, response: &impl serde::Serialize) -> io::Result<()> {
    writer.write_all((serde_json::to_string(response)? + "\n").as_bytes())
}

fn run(control: &UnixStream) -> io::Result<HelperReport> {
    sys::reset_signals();
    let mut first_bytes = Vec::new();
    let mut descriptors = Vec::new();
    while first_bytes.trim_ascii().is_empty() {
        descriptors.extend(fd_passing::receive(control.as_fd(), &mut first_bytes)?);
    }
    // The input comes last. Any descriptors before it are the namespaces of a shared loopback.
    let stdin = descriptors.pop();
    let stdin = stdin.ok_or_else(|| io::Error::other("the request came without an input"))?;
    let mut reader = io::BufReader::new(first_bytes.as_slice().chain(control));
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let request: HelperRequest = serde_json::from_slice(&line).failed_to("read the request")?;
    if !reader.buffer().is_empty() {
        // The supervisor has already asked for the command to stop.
        return Ok(HelperReport {
            exit: Exit::Stopped,
            trace: None,
            refused: RefusedConnections::default(),
        });
    }

    let terminal = request.has_terminal.then(|| stdin.try_clone());
    let terminal = terminal.transpose()?;
    let mut shell = shell_command(&request, stdin);
    if let Some(terminal) = &terminal {
        shell.stdout(terminal.try_clone()?);
        shell.stderr(terminal.try_clone()?);
    }
    start_new_session(&mut shell, request.has_terminal);
    lower_limit(Resource::Fsize, request.limits.disk_bytes)?;
    lower_limit(Resource::Core, 0)?;
    if let Some(cpus) = &request.cpus {
        cpu_limit::restrict_to(cpus).failed_to("limit the CPUs")?;
    }
    let processes = match &request.confinement {
        Confinement::Namespaces(mounts) => {
            start_in_namespaces(shell, mounts, descriptors, &request, control)?
        }
        Confinement::Landlock(rules) => start_under_landlock(shell, rules, &request, terminal)?,
        Confinement::None => {
            adopt_descendants(&mut shell)?;
            if request.leaves_root {
                drop_privileges(leave_root_if_asked(&request))?;
            }
            start(shell, &request, None)?
        }
    };
    let report = processes.wait(control, request.limits);
    if let Some(dir) = &request.remove_if_abandoned
        && is_closed(control)
    {
        let _ = file_tree::remove(dir);
    }
    report
}

fn is_closed(control: &UnixStream) -> bool {
    let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
    matches!(rustix::net::recv(control, &mut [0], flags), Ok((0, _)))
}

fn shell_command(request: &HelperRequest, stdin: OwnedFd) -> Command {
    let program: &Path = &request.shell.program;
    let mut shell = Command::new(program);
    shell
        .arg0(program.file_name().unwrap_or_default())
        .args(&request.shell.options)
        .args(["-c", "--", &request.script])
        .stdin(stdin)
        .current_dir(&*request.directory);
    for (name, value) in &request.variables {
        shell.env(name.as_os_str(), value.as_os_str());
    }
    shell
}

fn start_in_namespaces(
    shell: Command,
    mounts: &MountTable,
    shared_namespaces: Vec<OwnedFd>,
    request: &HelperRequest,
    control: &UnixStream,
) -> io::Result<ProcessTree> {
    let has_own_network = request.network == Network::Granted && shared_namespaces.is_empty();
    namespaces::join(shared_namespaces)?;
    namespaces::enter(has_own_network)?;
    if request.network == Network::Granted {
        namespaces::bind_listeners(&request.listen_addresses, control)?;
    }
    // The kernel counts processes within the user namespace. This limit holds back a burst of forks
    // until the helper next counts the processes itself.
    lower_limit(Resource::Nproc, request.limits.processes.saturating_mul(2))?;
    let own_proc = request
        .leaves_root
        .then(|| std::fs::File::open("/proc/self"));
    let tmpfs = rootfs::enter(mounts, request.limits.memory_bytes)?;
    if let Some(own_proc) = own_proc {
        unprivileged_user::switch_in_namespace(own_proc?)?;
    }
    drop_privileges(CapabilitySet::empty())?;
    if request.network == Network::Everything {
        landlock::hide_abstract_sockets()?;
    }
    sys::install_filter(&seccomp::for_namespaces()).failed_to("install a seccomp filter")?;
    let processes = match seccomp::for_broker_in_namespaces(request.network, request.is_traced) {
        Some(filter) => {
            let broker = SyscallBroker::new(request, Redirects::default())?;
            start_with_broker(shell, request, None, broker, filter)?
        }
        None => start(shell, request, None)?,
    };
    Ok(processes.with_tmpfs(tmpfs))
}

fn start(
    mut shell: Command,
    request: &HelperRequest,
    rewriter: Option<CallRewriter>,
) -> io::Result<ProcessTree> {
    if request.cpus.is_some() && !matches!(request.confinement, Confinement::None) {
        sys::install_filter(&seccomp::for_cpu_limit()).failed_to("install a seccomp filter")?;
    }
    let started = if request.is_traced || rewriter.is_some() {
        Tracer::start(shell, request.is_traced, rewriter)
    } else {
        shell.spawn().map(|child| (Pid::from_child(&child), None))
    };
    let (shell, tracer) = started.failed_to("start the shell in the worktree")?;
    Ok(ProcessTree::new(shell, tracer))
}

fn start_under_landlock(
    mut shell: Command,
    rules: &LandlockRules,
    request: &HelperRequest,
    terminal: Option<OwnedFd>,
) -> io::Result<ProcessTree> {
    adopt_descendants(&mut shell)?;
    let mut ruleset = Some(landlock::ruleset(rules, terminal)?);
    let filter = seccomp::for_landlock(request.network, landlock::has_scopes());
    let redirects = Redirects::prepare(rules);
    let broker = SyscallBroker::new(request, redirects.clone())?;
    let ports = (broker.connections.as_ref()).map(|policy| policy.ports.clone());
    let rewriter = (!rules.redirects.is_empty()).then(|| CallRewriter::new(redirects, ports));
    drop_privileges(leave_root_if_asked(request))?;
    sys::before_exec(&mut shell, move || {
        ruleset.take().map_or(Ok(()), landlock::enforce)
    });
    start_with_broker(shell, request, rewriter, broker, filter)
}

/// Starts the shell under `filter`, which passes some of its calls to `broker`.
fn start_with_broker(
    mut shell: Command,
    request: &HelperRequest,
    rewriter: Option<CallRewriter>,
    broker: SyscallBroker,
    filter: Vec<libc::sock_filter>,
) -> io::Result<ProcessTree> {
    let is_essential = matches!(request.confinement, Confinement::Landlock(_));
    let (ours, theirs) = UnixStream::pair()?;
    sys::before_exec(&mut shell, move || {
        match sys::install_notifying_filter(&filter) {
            // The helper's broker needs the descriptor on which the filter's notifications arrive.
            Ok(listener) => fd_passing::send(theirs.as_fd(), listener.as_fd()),
            Err(error) if is_essential => Err(error),
            // A process can have only one broker, and some container runtimes have their own.
            Err(_) => (&theirs).write_all(b" "),
        }
    });
    let processes = start(shell, request, rewriter)?;
    let received = fd_passing::receive(ours.as_fd(), &mut Vec::new());
    Ok(
        match received.failed_to("start the shell in the worktree")?.pop() {
            Some(listener) => processes.with_broker(broker, listener),
            None => processes,
        },
    )
}

/// Makes the shell the leader of a new session. With `has_terminal`, its standard input becomes the
/// session's controlling terminal, which job control needs.
fn start_new_session(shell: &mut Command, has_terminal: bool) {
    sys::before_exec(shell, move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        Ok(())
    });
}

/// Makes orphaned descendants children of the helper. Without a PID namespace, they would go to the
/// system's init process.
fn adopt_descendants(shell: &mut Command) -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .failed_to("adopt orphans")?;
    sys::before_exec(shell, || {
        // The signal is sent when the parent *thread* ends. That is the helper's main thread, which
        // lasts as long as the helper.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(())
    });
    Ok(())
}

/// Returns the capabilities that the command has to keep.
fn leave_root_if_asked(request: &HelperRequest) -> CapabilitySet {
    if request.leaves_root {
        unprivileged_user::switch_on_host()
    } else {
        CapabilitySet::empty()
    }
}

/// Gives up every capability except `kept`, which the command inherits.
fn drop_privileges(kept: CapabilitySet) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: kept,
        },
    )?;
    for capability in kept {
        rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    }
    // The command runs as the same user, and must not reach the helper's memory or descriptors.
    Ok(rustix::process::set_dumpable_behavior(
        DumpableBehavior::NotDumpable,
    )?)
}

/// Lowers both the soft and the hard limit to `to`, and never raises either.
fn lower_limit(resource: Resource, to: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = rustix::process::getrlimit(resource);
    let lowered = |old: Option<u64>| Some(old.map_or(to, |old| old.min(to)));
    Ok(rustix::process::setrlimit(
        resource,
        Rlimit {
            current: lowered(current),
            maximum: lowered(maximum),
        },
    )?)
}
