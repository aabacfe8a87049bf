//! The seccomp filters, which refuse some system calls and pass others to the broker or the tracer.

use std::ffi::c_long;

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP,
    BPF_LD, BPF_RET, EACCES, ENOSYS, EOPNOTSUPP, EPERM, SOCK_SEQPACKET, SOCK_STREAM, SYS_socket,
    SYS_socketpair, sock_filter,
};

use super::{terminals, traced_calls};
use crate::command::Network;

#[cfg(target_arch = "x86_64")]
mod arch {
    pub const AUDIT_ID: u32 = 0xc000_003e;
    pub const OLD_OWNER_CALLS: &[i64] = &[libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown];
    pub const OLD_TIME_CALLS: &[i64] = &[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub const AUDIT_ID: u32 = 0xc000_00b7;
    pub const OLD_OWNER_CALLS: &[i64] = &[];
    pub const OLD_TIME_CALLS: &[i64] = &[];
}

/// These calls have the same number on every architecture, but `libc` does not name them on all.
pub const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
/// Calls with this number or a higher one are newer than these rules, or belong to the x32 ABI.
const FIRST_UNKNOWN: u32 = SYS_SETXATTRAT as u32;

const FS_IOC_SETFLAGS: i32 = 0x4008_6602;
const FS_IOC_FSSETXATTR: i32 = 0x401c_5820;
const SOCKET_TYPE_MASK: i32 = 0xf;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY_BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;
const TRACE: u32 = libc::SECCOMP_RET_TRACE;
/// The calls of x32 programs have this bit set.
const X32_BIT: u32 = 0x4000_0000;

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// The filter for the namespace tier.
pub fn for_namespaces() -> Vec<sock_filter> {
    let mut filter = Filter::new();
    // Network namespaces do not isolate vsock sockets, which lead to the host of a virtual machine.
    filter.when(SYS_socket, &[equals(0, libc::AF_VSOCK)], fail(EACCES));
    filter.finish()
}

/// The filter that passes calls to the broker in the namespace tier, or `None` if there are none to
/// pass. The tracer would miss a rename that the broker handles, so a traced command gets no help
/// with those.
pub fn for_broker_in_namespaces(network: Network, is_traced: bool) -> Option<Vec<sock_filter>> {
    let mut calls = Vec::new();
    if network == Network::Granted {
        calls.push(libc::SYS_connect);
    }
    if !is_traced {
        calls.extend(traced_calls::RENAME_CALLS);
    }
    let mut filter = Filter::for_known_calls(X32_BIT, ALLOW);
    filter.always(&calls, NOTIFY_BROKER);
    (!calls.is_empty()).then(|| filter.finish())
}

/// The filter that keeps a command on its CPUs. A request for other CPUs succeeds and has no
/// effect, because some programs cannot handle an error there.
pub fn for_cpu_limit() -> Vec<sock_filter> {
    let mut filter = Filter::for_known_calls(X32_BIT, ALLOW);
    filter.always(&[libc::SYS_sched_setaffinity], fail(0));
    filter.finish()
}

/// The filter for the Landlock tier. `has_scopes` says whether Landlock itself confines signals.
pub fn for_landlock(network: Network, has_scopes: bool) -> Vec<sock_filter> {
    let mut filter = Filter::new();
    restrict_network(&mut filter, network);
    restrict_access_to_processes(&mut filter, has_scopes);
    restrict_file_attributes(&mut filter);
    refuse_shared_ipc(&mut filter);
    open_terminals_in_broker(&mut filter);
    filter.finish()
}

fn open_terminals_in_broker(filter: &mut Filter) {
    let is_marked = equals(terminals::MARK_ARGUMENT as u32, terminals::MARK);
    for &call in terminals::OPEN_CALLS {
        filter.when(call, &[is_marked], NOTIFY_BROKER);
    }
    let opens_subordinate = equals(1, libc::TIOCGPTPEER as i32);
    filter.when(libc::SYS_ioctl, &[opens_subordinate], NOTIFY_BROKER);
}

fn restrict_network(filter: &mut Filter, network: Network) {
    let of_type = |kind| Condition {
        argument: 1,
        mask: SOCKET_TYPE_MASK,
        value: kind,
    };
    // Unix datagram sockets are not allowed, because a datagram names its destination when it is
    // sent, and the broker does not see that.
    for call in [SYS_socket, SYS_socketpair] {
        filter.when(call, &[equals(0, AF_UNIX), of_type(SOCK_STREAM)], ALLOW);
        filter.when(call, &[equals(0, AF_UNIX), of_type(SOCK_SEQPACKET)], ALLOW);
    }
    for family in [AF_INET, AF_INET6] {
        if network == Network::Everything {
            filter.when(SYS_socket, &[equals(0, family)], ALLOW);
        }
        for protocol in [0, libc::IPPROTO_TCP] {
            filter.when(
                SYS_socket,
                &[equals(0, family), of_type(SOCK_STREAM), equals(2, protocol)],
                ALLOW,
            );
        }
        for protocol in [0, libc::IPPROTO_UDP] {
            let is_udp = [
                equals(0, family),
                of_type(libc::SOCK_DGRAM),
                equals(2, protocol),
            ];
            filter.when(SYS_socket, &is_udp, NOTIFY_BROKER);
        }
    }
    if network == Network::Granted {
        // The kernel announces it on the network when a UDP socket joins a multicast group.
        for (level, option) in [
            (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP),
            (libc::IPPROTO_IP, libc::IP_ADD_SOURCE_MEMBERSHIP),
            (libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP),
            (libc::IPPROTO_IP, libc::MCAST_JOIN_SOURCE_GROUP),
            (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP),
            (libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP),
            (libc::IPPROTO_IPV6, libc::MCAST_JOIN_SOURCE_GROUP),
        ] {
            let joins = [equals(1, level), equals(2, option)];
            filter.when(libc::SYS_setsockopt, &joins, fail(EACCES));
        }
    }
    filter.when(
        SYS_socket,
        &[equals(0, AF_NETLINK), equals(2, libc::NETLINK_ROUTE)],
        ALLOW,
    );
    filter.always(&[SYS_socket, SYS_socketpair], fail(EACCES));
    // `MSG_FASTOPEN` makes a connection without a call to `connect`.
    for (call, flags) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        filter.when(
            call,
            &[has_flag(flags, libc::MSG_FASTOPEN)],
            fail(EOPNOTSUPP),
        );
    }
    filter.always(&[libc::SYS_connect], NOTIFY_BROKER);
}

fn restrict_access_to_processes(filter: &mut Filter, has_scopes: bool) {
    filter.always(&[libc::SYS_kill], NOTIFY_BROKER);
    if !has_scopes {
        let signals = [
            libc::SYS_tkill,
            libc::SYS_tgkill,
            libc::SYS_rt_sigqueueinfo,
            libc::SYS_rt_tgsigqueueinfo,
        ];
        filter.always(&signals, NOTIFY_BROKER);
        filter.always(&[libc::SYS_pidfd_send_signal], fail(ENOSYS));
    }
    // A process may change only its own resource limits.
    filter.when(libc::SYS_prlimit64, &[equals(0, 0)], ALLOW);
    filter.always(&[libc::SYS_prlimit64], fail(EPERM));
}

/// Landlock does not restrict changes to a file's mode, owner, times or extended attributes.
fn restrict_file_attributes(filter: &mut Filter) {
    filter.always(
        &[
            libc::SYS_fchmod,
            libc::SYS_fchmodat,
            SYS_FCHMODAT2,
            libc::SYS_utimensat,
        ],
        NOTIFY_BROKER,
    );
    filter.always(&[libc::SYS_fchown, libc::SYS_fchownat], NOTIFY_BROKER);
    filter.always(arch::OLD_OWNER_CALLS, NOTIFY_BROKER);
    filter.always(arch::OLD_TIME_CALLS, fail(ENOSYS));
    filter.always(
        &[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr],
        fail(EOPNOTSUPP),
    );
    filter.always(
        &[
            libc::SYS_removexattr,
            libc::SYS_lremovexattr,
            libc::SYS_fremovexattr,
        ],
        fail(EOPNOTSUPP),
    );
    for request in [FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR] {
        filter.when(libc::SYS_ioctl, &[equals(1, request)], fail(EOPNOTSUPP));
    }
}

/// System V IPC objects and message queues are shared with the user's other processes.
fn refuse_shared_ipc(filter: &mut Filter) {
    filter.always(super::shared_memory::CALLS, NOTIFY_BROKER);
    filter.always(
        &[
            libc::SYS_semget,
            libc::SYS_semop,
            libc::SYS_semtimedop,
            libc::SYS_semctl,
        ],
        fail(ENOSYS),
    );
    filter.always(
        &[
            libc::SYS_msgget,
            libc::SYS_msgsnd,
            libc::SYS_msgrcv,
            libc::SYS_msgctl,
        ],
        fail(ENOSYS),
    );
    filter.always(&[libc::SYS_mq_open, libc::SYS_mq_unlink], fail(ENOSYS));
}

/// The filter that stops a process at the calls which the tracer reads. If another filter refuses a
/// call, the refusal takes precedence.
pub fn for_tracing(is_recording: bool, is_rewriting: bool) -> Vec<sock_filter> {
    let mut filter = Filter::for_known_calls(X32_BIT, TRACE);
    // Through io_uring a program could open files without being traced. Programs fall back on the
    // ordinary calls when it is missing.
    filter.always(&[libc::SYS_io_uring_setup], fail(ENOSYS));
    // With `AT_EMPTY_PATH` these calls are about a file that is already open, and they are
    // frequent.
    filter.when(
        libc::SYS_newfstatat,
        &[has_flag(3, libc::AT_EMPTY_PATH)],
        ALLOW,
    );
    filter.when(libc::SYS_statx, &[has_flag(2, libc::AT_EMPTY_PATH)], ALLOW);
    filter.when(libc::SYS_clone, &[has_flag(0, libc::CLONE_UNTRACED)], TRACE);
    filter.always(&[libc::SYS_connect, libc::SYS_ptrace], TRACE);
    if is_rewriting {
        let calls = [libc::SYS_bind, libc::SYS_getsockname, libc::SYS_getpeername];
        filter.always(&calls, TRACE);
    }
    filter.always(
        &traced_calls::all()
            .filter(|argument| is_recording || argument.path.is_some())
            .map(|argument| argument.call)
            .collect::<Vec<_>>(),
        TRACE,
    );
    filter.finish()
}

/// Whether a call belongs to this program's own ABI, so that its number can be interpreted.
pub fn is_native(architecture: u32, number: u64) -> bool {
    architecture == arch::AUDIT_ID && number < X32_BIT.into()
}

/// A condition that holds when the low 32 bits of an argument, after masking, equal `value`.
#[derive(Clone, Copy)]
struct Condition {
    argument: u32,
    mask: i32,
    value: i32,
}

fn equals(argument: u32, value: i32) -> Condition {
    Condition {
        argument,
        mask: -1,
        value,
    }
}

fn has_flag(argument: u32, flag: i32) -> Condition {
    Condition {
        argument,
        mask: flag,
        value: flag,
    }
}

/// A BPF program in which the first matching rule decides. Between two rules, the accumulator
/// always holds the call's number.
struct Filter(Vec<sock_filter>);

impl Filter {
    // These are offsets in the kernel's `seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const ARGUMENTS: u32 = 16;

    /// Starts a filter that takes `action` for every call of another architecture, and for every
    /// call whose number is `first_unknown` or higher.
    fn for_known_calls(first_unknown: u32, action: u32) -> Self {
        let mut filter = Self(Vec::new());
        filter.push(BPF_LD | BPF_ABS, Self::ARCHITECTURE, 0, 0);
        filter.push(BPF_JMP | BPF_JEQ, arch::AUDIT_ID, 0, 2);
        filter.push(BPF_LD | BPF_ABS, Self::NUMBER, 0, 0);
        filter.push(BPF_JMP | BPF_JGE, first_unknown, 0, 1);
        filter.push(BPF_RET, action, 0, 0);
        filter
    }

    /// Starts a filter with the calls that both tiers refuse.
    fn new() -> Self {
        let mut filter = Self::for_known_calls(FIRST_UNKNOWN, fail(ENOSYS));
        // The command inherits the user's keyrings, and io_uring makes calls that no filter sees.
        filter.always(
            &[libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key],
            fail(ENOSYS),
        );
        filter.always(&[libc::SYS_io_uring_setup], fail(ENOSYS));
        // A new user namespace would give the command capabilities again. `clone3` is refused
        // altogether, because a filter cannot read its flags.
        filter.always(&[libc::SYS_clone3], fail(ENOSYS));
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            filter.when(call, &[has_flag(0, libc::CLONE_NEWUSER)], fail(EPERM));
        }
        filter.always(&[libc::SYS_setns, libc::SYS_syslog], fail(EPERM));
        filter
    }

    fn push(&mut self, code: u32, k: u32, skip_if_true: u8, skip_if_false: u8) {
        self.0.push(sock_filter {
            code: code as u16,
            jt: skip_if_true,
            jf: skip_if_false,
            k,
        });
    }

    /// Adds a rule that takes `action` for each of `calls`.
    fn always(&mut self, calls: &[c_long], action: u32) {
        for &call in calls {
            self.push(BPF_JMP | BPF_JEQ, call as u32, 0, 1);
            self.push(BPF_RET, action, 0, 0);
        }
    }

    /// Adds a rule that takes `action` for `call` if all of the conditions hold.
    fn when(&mut self, call: c_long, conditions: &[Condition], action: u32) {
        let mut to_end = 3 * conditions.len() as u8 + 1;
        self.push(BPF_JMP | BPF_JEQ, call as u32, 0, to_end + 1);
        for condition in conditions {
            to_end -= 3;
            self.push(
                BPF_LD | BPF_ABS,
                Self::ARGUMENTS + 8 * condition.argument,
                0,
                0,
            );
            self.push(BPF_ALU | BPF_AND, condition.mask as u32, 0, 0);
            self.push(BPF_JMP | BPF_JEQ, condition.value as u32, 0, to_end);
        }
        self.push(BPF_RET, action, 0, 0);
        self.push(BPF_LD | BPF_ABS, Self::NUMBER, 0, 0);
    }

    /// Ends the program by allowing every call that no rule matched.
    fn finish(mut self) -> Vec<sock_filter> {
        self.push(BPF_RET, ALLOW, 0, 0);
        self.0
    }
}
