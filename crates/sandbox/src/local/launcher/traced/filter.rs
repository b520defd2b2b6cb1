//! What this tier adds to the seccomp filter: the calls that go to the tracer, and the refusal of whatever
//! would get round it or is shared with the host.

use libc::c_long;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, Lt, MaskedEq, Ne};
use seccompiler::{BackendError, SeccompCondition, SeccompRule};

use super::super::syscalls::{Part, Rules, always, fail, has_bit, when};
use super::calls::{ON_A_PROCESS, TRACED};
use super::task::SEALED;
use crate::Network;

const F_SETOWN_EX: u64 = 15;
const ARCH_ENABLE_TAGGED_ADDR: u64 = 0x4002;

#[rustfmt::skip]
const ABSENT: &[c_long] = &[
    libc::SYS_msgctl, libc::SYS_msgget, libc::SYS_msgrcv, libc::SYS_msgsnd, libc::SYS_mq_open, libc::SYS_mq_unlink,
    libc::SYS_semctl, libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop,
    libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_shmget,
    // A socket's peer, which may be the tracer, can be had as a process descriptor.
    libc::SYS_pidfd_send_signal, libc::SYS_process_madvise, libc::SYS_process_mrelease,
    libc::SYS_acct, libc::SYS_fanotify_mark, libc::SYS_name_to_handle_at, libc::SYS_remap_file_pages,
    libc::SYS_swapoff, libc::SYS_swapon, libc::SYS_uselib,
    // `statmount` and `listmount`.
    457, 458,
];

#[rustfmt::skip]
const ATTRIBUTES: &[c_long] = &[
    libc::SYS_getxattr, libc::SYS_lgetxattr, libc::SYS_listxattr, libc::SYS_llistxattr,
    libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr,
    libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr,
];

pub(in crate::local::launcher) fn parts(network: Network) -> Result<Vec<Part>, BackendError> {
    let sealed = |argument| SeccompCondition::new(argument, Qword, Lt, SEALED.end);
    let flag = |argument, bit: i32| SeccompCondition::new(argument, Dword, MaskedEq(bit as u64), bit as u64);
    let mut forbidden = Rules::from([
        (libc::SYS_clone, vec![has_bit(0, libc::CLONE_UNTRACED as u64)?]),
        // A filter of the program's own with a listener would take calls before the tracer does.
        (libc::SYS_seccomp, vec![has_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?]),
        // A lease would hold the tracer up when it opens the file.
        (libc::SYS_fcntl, vec![when([(1, Eq, F_SETOWN_EX)])?, when([(1, Eq, libc::F_SETLEASE as u64)])?]),
        // A heap that is moved over the sealed region could unmap it, and a tagged address pass for another.
        (libc::SYS_prctl, vec![when([(0, Eq, libc::PR_SET_MM as u64)])?]),
        (libc::SYS_brk, vec![SeccompRule::new(vec![sealed(0)?, SeccompCondition::new(0, Qword, Ne, 0)?])?]),
        (libc::SYS_arch_prctl, vec![when([(0, Eq, ARCH_ENABLE_TAGGED_ADDR)])?]),
        (libc::SYS_mmap, vec![SeccompRule::new(vec![sealed(0)?, flag(3, libc::MAP_FIXED)?])?]),
        (
            libc::SYS_mremap,
            vec![
                SeccompRule::new(vec![sealed(0)?])?,
                SeccompRule::new(vec![sealed(4)?, flag(3, libc::MREMAP_FIXED)?])?,
            ],
        ),
    ]);
    for call in [libc::SYS_mprotect, libc::SYS_pkey_mprotect, libc::SYS_munmap, libc::SYS_madvise] {
        forbidden.insert(call, vec![SeccompRule::new(vec![sealed(0)?])?]);
    }
    // The tracer could not read a process that is not dumpable.
    let mut ignored = Rules::from([(libc::SYS_prctl, vec![when([(0, Eq, libc::PR_SET_DUMPABLE as u64)])?])]);
    if network != Network::Host {
        let (socket, reuse) = (libc::SOL_SOCKET as u64, libc::SO_REUSEPORT as u64);
        ignored.insert(
            libc::SYS_setsockopt,
            vec![when([(1, Ne, socket)])?, when([(1, Eq, socket), (2, Eq, reuse)])?],
        );
    }
    // Many requests change a file that is only open for reading. Those of terminals and pipes do not.
    let harmless =
        vec![when([(1, MaskedEq(0xff00), u64::from(b'T') << 8)])?, when([(1, Eq, libc::FICLONE)])?];
    let mut traced = always(TRACED);
    traced.insert(libc::SYS_fcntl, vec![when([(1, Eq, libc::F_SETOWN as u64)])?]);
    if network != Network::Host {
        traced.insert(libc::SYS_getsockopt, vec![when([(1, Ne, libc::SOL_SOCKET as u64)])?]);
    }
    for call in ON_A_PROCESS {
        traced.insert(*call, vec![when([(0, Ne, 0)])?]);
    }
    Ok(vec![
        (forbidden, fail(libc::EPERM)),
        (always(ABSENT), fail(libc::ENOSYS)),
        (always(ATTRIBUTES), fail(libc::EOPNOTSUPP)),
        (ignored, fail(0)),
        (Rules::from([(libc::SYS_ioctl, harmless)]), libc::SECCOMP_RET_ALLOW),
        (always(&[libc::SYS_ioctl]), fail(libc::ENOTTY)),
        (traced, libc::SECCOMP_RET_TRACE),
    ])
}
