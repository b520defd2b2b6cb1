//! The tier for machines that forbid namespaces.
//!
//! Landlock confines files to the spec's, and seccomp hands every call that names a path, a socket address
//! or a process to the first process, which traces the program. The tracer gives those names the meaning
//! that namespaces would, so the program sees the same paths, guards and private loopback.
//!
//! A tracer that checks an argument and lets the kernel read it again can be raced by another thread. So
//! no checked argument is read twice: either the tracer makes the call itself, or it points the call at a
//! copy in the *sealed region*, memory that the filter keeps the program from writing or remapping. Paths
//! are resolved here and then opened with no links allowed, so swapping a link in gains nothing either.

mod build;
mod calls;
mod exec;
mod files;
mod filter;
mod sockets;
mod task;
mod tracer;
mod view;

use std::io::{self, Read, Write};
use std::path::Path;

use rustix::fs::Mode;
use rustix::process;

pub(super) use self::filter::parts as filter;
use self::sockets::Sockets;
use self::tracer::Tracer;
use self::view::View;
use super::disk::DiskMeter;
use super::landlock::{self, Reach};
use super::system::System;
use super::watch::{Charge, Duties};
use super::{Step, confine, exit};
use crate::local::protocol::{self, Failure};
use crate::{Network, Spec};

pub(super) fn run(mut charge: Charge<'_>, system: &System, scratch: &Path) -> Result<(), Failure> {
    let spec: Spec = protocol::read(charge.socket).step("receive the launch")?;
    if landlock::abi() == 0 {
        return Err(io::Error::other("this kernel has none, or one from before Linux 5.19"))
            .basic("use Landlock");
    }
    // What we do for the program must need no right that it lacks.
    confine::drop_privileges().basic("drop capabilities")?;
    let view = View::build(system, &spec.mounts, scratch)?;
    let sockets = Sockets::new(scratch.join("net"), spec.network).basic("make a private loopback")?;
    let listener = (spec.network == Network::Proxied)
        .then(|| sockets.listen())
        .transpose()
        .basic("listen for the proxy")?;
    let mut reach = Reach { sockets: Some(scratch.join("net")), ..view.reach() };
    if spec.limits.only_removes() {
        (reach.write, reach.remove) = reach.write.into_iter().partition(|path| path.starts_with(scratch));
    }
    let counted =
        reach.write.iter().filter(|path| !path.starts_with(scratch)).cloned().chain([scratch.into()]);
    let disk = spec.limits.room().map(|limit| DiskMeter::start(counted.collect(), false, limit));
    let disk = disk.transpose().step("measure the disk")?;
    let duties = Duties::new(&spec, Vec::from_iter(listener), disk, |private| view.at(private.into()).host);
    // A fault of ours must not reach further than the program could.
    let devices = reach.devices.iter().cloned().chain(["/proc".into(), "/sys/fs/cgroup".into()]).collect();
    let own = Reach {
        read: vec!["/".into()],
        write: [reach.write.clone(), vec![view.loaders()]].concat(),
        remove: reach.remove.clone(),
        devices,
        sockets: reach.sockets.clone(),
    };
    own.enforce().basic("apply Landlock")?;
    process::set_child_subreaper(Some(process::getpid())).basic("adopt orphans")?;

    let (mut held, release) = io::pipe().basic("start the program")?;
    let mut release = Some(release);
    let child = charge.fork(|charge| {
        release = None;
        // If the pipe closes first, the tracer has failed and says so.
        held.read_exact(&mut [0]).unwrap_or_else(|_| exit(1));
        task::seal_own().basic("map the sealed region")?;
        reach.enforce().basic("apply Landlock")?;
        confine::apply(charge).map(|_| spec.clone())
    })?;
    // The program's own mask is applied when we make a file for it.
    process::umask(Mode::empty());
    let mut tracer = Tracer::seize(child, view, sockets, spec.limits.processes).basic("trace the program")?;
    release.map_or(Ok(()), |mut release| release.write_all(&[0])).basic("start the program")?;
    charge.watch(&mut tracer, duties, true)
}
