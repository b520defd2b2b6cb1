//! The descriptor through which seccomp holds a program's calls until the first process has answered them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`, from Linux 6.6.
const SET_FLAGS: u64 = 0x4008_2104;
const WAKE_ON_THIS_PROCESSOR: u64 = 1;

/// The notifier of one filter, and so of one layout's processes.
pub(super) struct Notifier(OwnedFd);

/// What a look at a notifier finds.
pub(super) enum Notice {
    Call(libc::seccomp_notif),
    Nothing,
    /// No process is left under its filter.
    Unused,
}

impl Notifier {
    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: the argument is a number. An older kernel refuses it, and is only slower.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), SET_FLAGS as _, WAKE_ON_THIS_PROCESSOR) };
        Self(descriptor)
    }

    pub fn look(&self) -> Notice {
        let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
        _ = poll(&mut ready, Some(&Default::default()));
        if !ready[0].revents().contains(PollFlags::IN) {
            return if ready[0].revents().contains(PollFlags::HUP) {
                Notice::Unused
            } else {
                Notice::Nothing
            };
        }
        // SAFETY: the kernel wants the structure zeroed, and fills exactly that.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            let received = libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV as _, &mut call);
            if received == 0 { Notice::Call(call) } else { Notice::Nothing }
        }
    }

    /// The kernel makes the call itself. It reads the arguments anew, so nothing may rest on what they were.
    pub fn pass(&self, id: u64) {
        self.send(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        });
    }

    /// The call is not made, and returns this.
    pub fn answer(&self, id: u64, result: Result<i64>) {
        let (val, error) = result.map_or_else(|errno| (0, -errno.raw_os_error()), |value| (value, 0));
        self.send(libc::seccomp_notif_resp { id, val, error, flags: 0 });
    }

    /// Moves a descriptor to the caller, and returns its number there. Ours is closed before the caller goes on, since a
    /// file that is open for writing cannot be executed.
    pub fn hand_over(&self, id: u64, file: OwnedFd, closes_on_exec: bool) -> Result<i64> {
        let newfd_flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let order =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: file.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: the kernel only reads the structure.
        let number = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD as _, &order) };
        super::check(number.into()).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    fn send(&self, reply: libc::seccomp_notif_resp) {
        // SAFETY: the kernel only reads the structure. It fails if the caller has gone meanwhile.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND as _, &reply) };
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Reads from the memory of a call's process, and returns how much was there.
pub(super) fn read_memory(call: &libc::seccomp_notif, address: u64, bytes: &mut [u8]) -> usize {
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    // SAFETY: the kernel writes at most the buffer's length to it, and checks the other address itself.
    unsafe { libc::process_vm_readv(call.pid as i32, &ours, 1, &theirs, 1, 0) }.try_into().unwrap_or_default()
}
