//! One traced thread while it is stopped: its registers and its memory.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use libc::{c_long, c_uint, user_regs_struct};
use rustix::io::{Errno, Result};

use super::super::check;
use super::super::procfs::field;

/// Below where any linker puts a program, so that the filter can protect it by one comparison.
pub(super) const SEALED: Range<u64> = 0x1_0000..0x20_0000;
const SEALING: [u64; 6] = [
    SEALED.start,
    SEALED.end - SEALED.start,
    libc::PROT_READ as u64,
    (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as u64,
    u64::MAX,
    0,
];
const PAGE: u64 = 4096;

/// Maps the sealed region in this process.
pub(super) fn seal_own() -> io::Result<()> {
    let [address, length, protection, flags, file, offset] = SEALING;
    // SAFETY: the flags make it fail if anything is mapped there already.
    check(unsafe { libc::syscall(libc::SYS_mmap, address, length, protection, flags, file, offset) })
        .map(drop)
}

pub(super) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::INVAL)
}

/// For requests whose data is a number.
pub(super) fn ptrace(request: c_uint, thread: i32, data: i32) -> io::Result<()> {
    // SAFETY: such requests read and write none of our memory.
    check(unsafe { libc::ptrace(request as _, thread, 0_usize, data as c_long) }).map(drop)
}

/// After a fork, the child's id. After an `execve`, the id that the thread had before.
pub(super) fn id_in_event(thread: i32) -> io::Result<i32> {
    let mut message: libc::c_ulong = 0;
    // SAFETY: the kernel writes one `unsigned long`.
    check(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, thread, 0_usize, &mut message) })
        .map(|_| message as i32)
}

pub(super) fn status(thread: i32) -> String {
    // A thread's name need not be UTF-8.
    String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/status")).unwrap_or_default()).into_owned()
}

/// Whether this process or thread is one of the sandbox's.
pub(super) fn is_ours(id: i32) -> bool {
    id > 0 && field(&status(id), "TracerPid:") == u64::from(std::process::id())
}

/// The processor's registers of a stopped thread.
#[derive(Clone, Copy)]
pub(super) struct Registers(user_regs_struct);

impl Registers {
    pub(super) fn of(thread: i32) -> io::Result<Self> {
        // SAFETY: all zeros is a valid value, and the kernel writes exactly this structure.
        unsafe {
            let mut registers: user_regs_struct = std::mem::zeroed();
            check(libc::ptrace(libc::PTRACE_GETREGS, thread, 0_usize, &mut registers))
                .map(|_| Self(registers))
        }
    }

    pub(super) fn set(self, thread: i32) -> io::Result<()> {
        // SAFETY: the kernel reads exactly this structure.
        check(unsafe { libc::ptrace(libc::PTRACE_SETREGS, thread, 0_usize, &self.0) }).map(drop)
    }

    pub(super) fn call(&self) -> (c_long, [u64; 6]) {
        let user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
        (orig_rax as c_long, [rdi, rsi, rdx, r10, r8, r9])
    }

    pub(super) fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub(super) fn calling(self, number: c_long, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Self {
        Self(user_regs_struct { orig_rax: number as u64, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    pub(super) fn sealing(self) -> Self {
        self.calling(libc::SYS_mmap, SEALING)
    }

    pub(super) fn returning(self, result: i64) -> Self {
        Self(user_regs_struct { rax: result as u64, ..self.0 })
    }

    /// At a call's entry: the call is not made.
    pub(super) fn skipping(self, result: i64) -> Self {
        Self(user_regs_struct { orig_rax: u64::MAX, ..self.returning(result).0 })
    }

    /// At a call's entry: the thread goes back to make it again.
    pub(super) fn deferring(self) -> Self {
        self.repeating().skipping(self.0.orig_rax as i64)
    }

    /// At a call's exit: the call that these registers were about to make is made now.
    pub(super) fn repeating(self) -> Self {
        Self(user_regs_struct { rip: self.0.rip.wrapping_sub(2), rax: self.0.orig_rax, ..self.0 })
    }
}

/// A traced thread that is stopped in a system call.
pub(super) struct Task {
    pub thread: i32,
    pub process: i32,
    memory: OnceCell<Result<File>>,
}

impl Task {
    pub(super) fn new(thread: i32, process: i32) -> Self {
        Self { thread, process, memory: OnceCell::new() }
    }

    fn memory(&self) -> Result<&File> {
        let open = || {
            File::options().read(true).write(true).open(format!("/proc/{}/mem", self.thread)).map_err(errno)
        };
        self.memory.get_or_init(open).as_ref().map_err(|errno| *errno)
    }

    pub(super) fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory()?.read_exact_at(&mut bytes, address).map_or(Err(Errno::FAULT), |()| Ok(bytes))
    }

    pub(super) fn words<const N: usize>(&self, address: u64) -> Result<[i64; N]> {
        let bytes = self.read(address, N * 8)?;
        Ok(std::array::from_fn(|at| i64::from_ne_bytes(bytes.as_chunks().0[at])))
    }

    /// Items of `N` bytes, up to one that is all zeros.
    pub(super) fn terminated<const N: usize>(&self, address: u64, most: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < most {
            // The next page may not be mapped.
            let (at, searched) = (address.wrapping_add(bytes.len() as u64), bytes.len() / N);
            bytes.extend(self.read(at, (PAGE - at % PAGE).min(256 + bytes.len() as u64) as usize)?);
            if let Some(end) = bytes.as_chunks::<N>().0[searched..].iter().position(|item| *item == [0; N]) {
                bytes.truncate((searched + end) * N);
                return Ok(bytes);
            }
        }
        Err(if N == 1 { Errno::NAMETOOLONG } else { Errno::TOOBIG })
    }

    pub(super) fn path(&self, address: u64) -> Result<PathBuf> {
        Ok(OsString::from_vec(self.terminated::<1>(address, libc::PATH_MAX as usize)?).into())
    }

    /// To an address that the program chose. Our writes pass page protection, so they must spare the region.
    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if address < SEALED.end { Err(Errno::FAULT) } else { self.write_sealed(address, bytes) }
    }

    pub(super) fn write_sealed(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory()?.write_all_at(bytes, address).or(Err(Errno::FAULT))
    }

    /// The link in `/proc` to one of its descriptors, or to its current folder.
    pub(super) fn link_to(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread).into(),
        }
    }

    pub(super) fn umask(&self) -> u32 {
        u32::from_str_radix(&field(&status(self.thread), "Umask:").to_string(), 8).unwrap_or(0o077)
    }
}
