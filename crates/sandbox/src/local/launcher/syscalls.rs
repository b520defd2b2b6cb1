//! The seccomp filter. It takes away kernel interfaces that scripts have no use for, or that would get
//! round another protection. Local sockets stay usable, as the network is closed by other means.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::check;
use super::watch::Charge;
use crate::Network;
use crate::local::protocol::Tier;

/// The last call that this list was reviewed against. Later ones, and the x32 ABI, do not exist here.
const LAST_REVIEWED: u32 = 462;
pub(super) const SYS_FCHMODAT2: c_long = 452;

const FORBIDDEN: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_chroot,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pivot_root,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_ptrace,
    libc::SYS_quotactl,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];

/// Calls whose arguments a filter cannot see. Programs fall back to older ones when these are absent.
const ABSENT: &[c_long] = &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_memfd_secret];

/// Calls that set a file's mode, and which argument that is.
const MODE_SETTERS: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (libc::SYS_mknodat, 2),
    (libc::SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
];

/// Seccomp conditions, by the number of the system call.
pub(super) type Rules = BTreeMap<i64, Vec<SeccompRule>>;
/// Rules, and the `SECCOMP_RET` value for a call that matches one. The first part that matches decides.
pub(super) type Part = (Rules, u32);

/// Returns the descriptor that is notified of each `connect` and of the clerk's calls, if the tier uses one and the kernel
/// gives it. The clerk cannot do without.
pub(super) fn filter(charge: &Charge<'_>, has_clerk: bool) -> io::Result<Option<OwnedFd>> {
    let mut notified =
        if has_clerk { super::clerk::held_calls().map_err(io::Error::other)? } else { Rules::new() };
    if charge.base.tier == Tier::Namespaces && charge.base.network == Network::Proxied {
        notified.insert(libc::SYS_connect, Vec::new());
    }
    // A process can have only one listener, and some containers and WSL have taken it.
    if !notified.is_empty() {
        match apply_with_notifier(&compile(charge, notified)?) {
            Ok(notifier) => return Ok(Some(notifier)),
            Err(_) if has_clerk => return Err(rustix::io::Errno::NOSYS.into()),
            Err(_) => {}
        }
    }
    seccompiler::apply_filter(&compile(charge, Rules::new())?).map(|()| None).map_err(io::Error::other)
}

fn compile(charge: &Charge<'_>, notified: Rules) -> io::Result<BpfProgram> {
    let base = charge.base;
    let compiled = common(charge.real_root, base.limits.cpus.is_some()).and_then(|mut parts| {
        match base.tier {
            #[cfg(target_arch = "x86_64")]
            Tier::Landlock => parts.extend(super::traced::filter(base.network)?),
            _ => parts.push((always(&[libc::SYS_openat2]), fail(libc::ENOSYS))),
        }
        if !notified.is_empty() {
            parts.push((notified, libc::SECCOMP_RET_USER_NOTIF));
        }
        join(parts)
    });
    compiled.map_err(io::Error::other)
}

fn apply_with_notifier(program: &BpfProgram) -> io::Result<OwnedFd> {
    let mut flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    if super::confine::kernel_version() >= (5, 19) {
        // So that a signal neither fails nor repeats a call that is being held.
        flags |= libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    }
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: seccompiler's instructions have the kernel's layout, which only reads them and returns a descriptor of our own.
    unsafe {
        let notifier =
            check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
        Ok(OwnedFd::from_raw_fd(notifier as i32))
    }
}

fn common(real_root: bool, cpus_limited: bool) -> Result<Vec<Part>, BackendError> {
    let mut forbidden = always(FORBIDDEN);
    // Every other kind of namespace needs a capability that only a new user namespace would give.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        forbidden.insert(call, vec![has_bit(0, libc::CLONE_NEWUSER as u64)?]);
    }
    // A set-user-id file would carry the user's rights out of the sandbox. Ordinary users keep
    // set-group-id, which shared folders use.
    let special = if real_root { &[libc::S_ISUID, libc::S_ISGID][..] } else { &[libc::S_ISUID] };
    for (call, argument) in MODE_SETTERS {
        forbidden.insert(
            *call,
            special.iter().map(|bit| has_bit(*argument, (*bit).into())).collect::<Result<_, _>>()?,
        );
    }
    // Lowering the limits of PID 1 would blind the watchdog.
    forbidden.insert(libc::SYS_prlimit64, vec![when([(0, Eq, 1)])?]);
    if cpus_limited {
        forbidden.insert(libc::SYS_sched_setaffinity, Vec::new());
    }
    // Other families, such as vsock, can reach past a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let other_families =
        Rules::from([(libc::SYS_socket, vec![when(families.map(|family| (0, Ne, family as u64)))?])]);
    // Reserving space would fill a disk faster than the watchdog looks. C libraries fall back to writing.
    let mut reserving = always(&[libc::SYS_fallocate]);
    // The XFS ioctls that do the same on any file system.
    reserving.insert(
        libc::SYS_ioctl,
        [0x4030_5828, 0x4030_582a, 0x4030_5839]
            .into_iter()
            .map(|code| when([(1, Eq, code)]))
            .collect::<Result<_, _>>()?,
    );

    Ok(vec![
        (forbidden, fail(libc::EPERM)),
        (always(ABSENT), fail(libc::ENOSYS)),
        (other_families, fail(libc::EAFNOSUPPORT)),
        (reserving, fail(libc::EOPNOTSUPP)),
    ])
}

/// One program, made by turning each part's "allow" into "go on": each separate filter would cost the
/// kernel another compilation.
fn join(parts: Vec<Part>) -> Result<BpfProgram, BackendError> {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let answer = |value| instruction(libc::BPF_RET | libc::BPF_K, value, 0, 0);
    let mut program = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K, LAST_REVIEWED, 0, 1),
        answer(fail(libc::ENOSYS)),
    ];
    for (rules, value) in parts {
        let architecture = std::env::consts::ARCH.try_into()?;
        let part: BpfProgram =
            SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Log, architecture)?.try_into()?;
        let remaining = (0..part.len() as u32).rev();
        program.extend(part.into_iter().zip(remaining).map(|(step, remaining)| match step {
            step if step == answer(libc::SECCOMP_RET_ALLOW) => {
                instruction(libc::BPF_JMP | libc::BPF_JA, remaining, 0, 0)
            }
            step if step == answer(libc::SECCOMP_RET_LOG) => answer(value),
            step => step,
        }));
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    Ok(program)
}

/// With 0, the call succeeds without being made.
pub(super) fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub(super) fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

pub(super) fn has_bit(argument: u8, bit: u64) -> Result<SeccompRule, BackendError> {
    when([(argument, MaskedEq(bit), bit)])
}

/// A rule that matches when all conditions on the low 32 bits of these arguments do.
pub(super) fn when(
    conditions: impl IntoIterator<Item = (u8, SeccompCmpOp, u64)>,
) -> Result<SeccompRule, BackendError> {
    let condition =
        |(argument, test, value)| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value);
    SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)
}
