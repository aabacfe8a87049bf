//! Moves the helper into new user, mount, PID, IPC and network namespaces.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::{fs, io};

use rustix::mount::MountPropagationFlags;
use rustix::process::{WaitOptions, getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::{fd_passing, sys};
use crate::error::IoContext;

/// Creates the namespaces and forks. Only the child returns. It is the first process of the PID
/// namespace, so its death kills all the others. The parent stays behind to reap it.
pub fn enter(has_own_network: bool) -> io::Result<()> {
    let mut flags = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWNET, has_own_network);
    enter_as_same_user(flags)?;
    if let Some(first) = sys::fork().failed_to("start a process in a namespace")? {
        let _ = rustix::process::waitpid(Some(first), WaitOptions::empty());
        std::process::exit(0);
    }
    rustix::process::setsid()?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .failed_to("change mounts in a namespace")
}

/// Creates a user namespace and a network namespace for several commands to share. It sends the
/// supervisor those two, and then the network's tables of TCP sockets.
pub fn create_shared_network(control: &UnixStream) -> io::Result<()> {
    enter_as_same_user(UnshareFlags::NEWNET)?;
    // This lets a service listen on a port such as 80. Some containers do not allow the setting.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let required = ["ns/user", "ns/net", "net/tcp"];
    let open = |name| fs::File::open(Path::new("/proc/self").join(name));
    for file in required
        .map(open)
        .into_iter()
        .chain(open("net/tcp6").ok().map(Ok))
    {
        fd_passing::send(control.as_fd(), file?.as_fd())?;
    }
    Ok(())
}

/// Joins the namespaces that [`create_shared_network`] made.
pub fn join(namespaces: Vec<OwnedFd>) -> io::Result<()> {
    for namespace in namespaces {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None)
            .failed_to("join the network of the command's services")?;
    }
    Ok(())
}

fn enter_as_same_user(flags: UnshareFlags) -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    enter_user_namespace(flags, "/proc/self".as_ref(), user, group)?;
    if flags.contains(UnshareFlags::NEWNET) {
        sys::bring_up_loopback(UnixDatagram::unbound()?.as_fd())
            .failed_to("bring up the loopback")?;
    }
    Ok(())
}

/// Creates a user namespace in which this process has the ids `user` and `group`, along with the
/// namespaces in `flags`. `own_proc` is this process's directory in a writable `/proc`.
pub fn enter_user_namespace(
    flags: UnshareFlags,
    own_proc: &Path,
    user: u32,
    group: u32,
) -> io::Result<()> {
    let outer_user = geteuid().as_raw();
    let outer_group = getegid().as_raw();
    sys::unshare(UnshareFlags::NEWUSER | flags).failed_to("create namespaces")?;
    fs::write(own_proc.join("setgroups"), "deny")
        .and_then(|()| fs::write(own_proc.join("uid_map"), format!("{user} {outer_user} 1")))
        .and_then(|()| fs::write(own_proc.join("gid_map"), format!("{group} {outer_group} 1")))
        .failed_to("map the user into a namespace")
}

/// Binds each address on the private loopback interface, and sends the listening sockets to the
/// supervisor.
pub fn bind_listeners(addresses: &[SocketAddr], control: &UnixStream) -> io::Result<()> {
    for address in addresses {
        let listener = TcpListener::bind(address).failed_to(format_args!("listen on {address}"))?;
        fd_passing::send(control.as_fd(), listener.as_fd())?;
    }
    Ok(())
}
