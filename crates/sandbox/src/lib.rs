//! Runs one program in a sandbox. Knows nothing of skills.
//!
//! Internal to skillcell, with no promise of a stable API.
//!
//! A [`Backend`] opens a [`Sandbox`] and says what it enforces. [`supervise`] runs one program in one, and a [`Cell`]
//! runs many. Those two own time-outs, output caps, cancellation and the egress [`Proxy`] for all backends.
//!
//! The local backend re-executes the current program as its launcher,
//! so an embedding program needs no second file. The cost is one constructor that runs before `main`.

mod backend;
mod capture;
mod cell;
mod elf;
#[cfg(target_os = "linux")]
mod local;
mod machine;
mod mask;
mod ports;
mod proxy;
mod spare;
mod spec;
mod supervisor;
mod system;
mod watched;

pub use backend::{
    Backend, Control, Error, Exit, Finding, Gateway, Guarantee, Leftovers, Limit, Probe, Process, Reader,
    Sandbox, Status, Stream, Tier, TmpEntry, Writer,
};
pub use capture::Captured;
pub use cell::Cell;
pub use elf::Loader;
#[cfg(target_os = "linux")]
pub use local::{Accounting, LocalBackend, fork_early};
pub use machine::{Executable, Machine};
pub use mask::Masks;
pub use ports::{Announce, Port};
pub use proxy::{Block, BoundSecret, ConnectionOutcome, HostRule, Outside, Proxy, Traffic};
pub use spare::{Mounted, Spare};
pub use spec::{Access, Guard, Limits, Mount, Network, Reuse, Shield, Spec};
pub use supervisor::{Ending, Outcome, Supervision, supervise};
pub use system::is_system_path;
pub use watched::{GuardedNames, Guarding, Guards, Journal, Journals, NameRule};

/// The home folder of the sandbox's user.
pub const HOME: &str = "/home/skillcell";
/// Where a sandbox finds system programs.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where the proxy listens on a sandbox's loopback. No common server uses it.
pub const PROXY_PORT: u16 = 31_283;
/// The first of the addresses that a sandbox's resolver makes up. Its block is not routed on the internet, and is not
/// one that scripts refuse as private.
pub const MADE_UP_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(28, 0, 0, 1);
/// How many of the ports that a sandbox listens on are reported and published.
pub const MAX_PORTS: usize = 64;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// A panic elsewhere leaves none of our shared values half changed.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
