//! Starts the nursery, the process that forks launchers, by a fork of this one. That saves loading the program again,
//! but only a program that has no second thread yet can do it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;

use super::{NAME, check, exit, fork, nursery};

/// Returns our end of its socket.
pub fn fork_nursery() -> io::Result<UnixStream> {
    let status = fs::read_to_string("/proc/self/stat")?;
    // The fields that follow the name start at the third.
    let fields: Vec<&str> = status.rsplit(") ").next().unwrap_or_default().split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).and_then(|field| field.parse::<usize>().ok());
    let [Some(1), Some(arguments), Some(variables), Some(end)] = [20, 48, 50, 51].map(field) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    if !(0 < arguments && arguments + 2 < variables && variables <= end) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let ((ours, theirs), nowhere) = (UnixStream::pair()?, File::options().write(true).open("/dev/null")?);
    if fork()?.is_some() {
        return Ok(ours);
    }
    let temporary = std::env::var_os("TMPDIR");
    // SAFETY: the process has one thread and never returns to the program, so nothing else reads the environment, the
    // arguments or the standard descriptors again. The range is where the kernel says that it wrote both.
    let socket = unsafe {
        // A sandbox can read its first process's command line, and must learn nothing of ours.
        libc::clearenv();
        let strings = std::slice::from_raw_parts_mut(arguments as *mut u8, end - arguments);
        strings.fill(0);
        let name = &NAME.as_bytes()[..NAME.len().min(variables - arguments - 2)];
        strings[..name.len()].copy_from_slice(name);
        // If the last byte is not NUL, the kernel shows only the first string, and so not the length of the rest.
        strings[variables - arguments - 1] = b' ';
        if let Some(folder) = temporary {
            std::env::set_var("TMPDIR", folder);
        }
        for (from, to) in [(theirs.as_raw_fd(), 0), (nowhere.as_raw_fd(), 1), (nowhere.as_raw_fd(), 2)] {
            check(libc::dup2(from, to).into()).unwrap_or_else(|_| exit(1));
        }
        UnixStream::from_raw_fd(0)
    };
    nursery(&socket)
}
