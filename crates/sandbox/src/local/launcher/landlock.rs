//! Restricts file access with Landlock. With namespaces it is a second wall behind the mounts; without them, the only
//! one that the kernel keeps around files.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access as _, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};

/// The paths beneath which a process keeps its rights.
pub(super) struct Reach {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// What is there can be read and removed, but nothing can be made or written to.
    pub remove: Vec<PathBuf>,
    /// What is there can be written to, but nothing can be made or removed.
    pub devices: Vec<PathBuf>,
    /// They hold Unix sockets that are bound outside the sandbox and may be connected to. No other such socket
    /// can be, which a mount cannot ensure for one that appears in a shared folder later.
    pub sockets: Vec<PathBuf>,
    /// Whether other processes of the same sandbox are confined apart. Signals and abstract sockets must then reach them, so
    /// something else has to keep those from the host.
    pub has_siblings: bool,
}

/// 0 if it is absent, or so old that it would forbid moving a file from one folder to another.
pub(super) fn abi() -> i64 {
    // SAFETY: with a null pointer and the version flag, the call only returns a number.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0, 1) };
    if abi < 2 { 0 } else { abi }
}

impl Reach {
    pub(super) fn enforce(&self) -> io::Result<()> {
        match self.restrict().map_err(io::Error::other)? {
            RulesetStatus::NotEnforced => Err(io::Error::other("the kernel did not enforce it")),
            _ => Ok(()),
        }
    }

    fn restrict(&self) -> Result<RulesetStatus, RulesetError> {
        let abi = ABI::V9;
        let write =
            AccessFs::from_all(abi) & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
        let remove = AccessFs::from_read(abi) | AccessFs::RemoveFile | AccessFs::RemoveDir;
        let device = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
        let handled = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
        let status = if self.has_siblings { handled } else { handled.scope(Scope::from_all(abi))? }
            .create()?
            .add_rules(path_beneath_rules(&self.read, AccessFs::from_read(abi)))?
            .add_rules(path_beneath_rules(&self.devices, device))?
            .add_rules(path_beneath_rules(&self.write, write))?
            .add_rules(path_beneath_rules(&self.remove, remove))?
            .add_rules(path_beneath_rules(
                &self.sockets,
                AccessFs::MakeSock | AccessFs::RemoveFile | AccessFs::ResolveUnix,
            ))?
            .restrict_self()?;
        Ok(status.ruleset)
    }
}
