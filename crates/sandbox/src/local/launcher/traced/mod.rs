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
mod layouts;
mod sockets;
mod task;
mod tracer;
mod view;

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::process;

pub(super) use self::filter::parts as filter;
use self::layouts::Layouts;
use self::sockets::Sockets;
use self::tracer::Tracer;
use self::view::{View, pin};
use super::disk::DiskMeter;
use super::landlock::{self, Reach};
use super::runs::{Identity, Runs};
use super::system::System;
use super::watch::{Charge, Duties, thrown_away};
use super::{Step, confine};
use crate::local::protocol::{self, Failure};
use crate::{Network, Spec};

pub(super) fn run(charge: &Charge<'_>, system: &System, scratch: &Path) -> Result<(), Failure> {
    let spec: Spec = protocol::read(charge.socket).step("receive the launch")?;
    if landlock::abi() == 0 {
        return Err(io::Error::other("this kernel has none, or one from before Linux 5.19"))
            .basic("use Landlock");
    }
    // What we do for the program must need no right that it lacks.
    confine::drop_privileges().basic("drop capabilities")?;
    // The program's own mask is applied when we make a file for it.
    let mut layouts = Layouts::new(system, scratch, &spec, process::umask(Mode::empty()));
    let identity = if charge.base.lasts { Identity::of(&spec.mounts) } else { Identity::default() };
    let view = layouts.build(0, &spec.mounts)?;
    let sockets = Sockets::new(layouts.sockets(), spec.network).basic("make a private loopback")?;
    let reach = layouts.reach(&view, charge.base);
    let duties = duties(&spec, &view, &sockets, &reach, scratch)?;
    if charge.base.lasts {
        confine::choose_processors(&spec.limits).basic("choose processors")?;
    }
    own_reach(reach, &view, charge.base.lasts).enforce().basic("apply Landlock")?;
    process::set_child_subreaper(Some(process::getpid())).basic("adopt orphans")?;

    let mut tracer = Tracer::new(layouts, sockets, spec.limits.processes);
    let spawner = tracer.start_spawner(charge, 0, view)?;
    charge.watch(&mut tracer, Runs::new(identity, spawner), duties)
}

fn duties(
    spec: &Spec,
    view: &View,
    sockets: &Sockets,
    reach: &Reach,
    scratch: &Path,
) -> Result<Duties, Failure> {
    let find = |private: &str| view.at(private.into()).host;
    let tmp = spec
        .lasting
        .as_ref()
        .map(|_| pin(&view.private_tmp(), OFlags::DIRECTORY))
        .transpose()
        .step("open /tmp")?;
    let listener = (spec.network == Network::Proxied).then(|| sockets.listen()).transpose();
    let counted = [scratch.into()]
        .into_iter()
        .chain(reach.write.iter().filter(|path| !path.starts_with(scratch)).cloned());
    Ok(Duties {
        descriptors: tmp.into_iter().chain(listener.basic("listen for the proxy")?).collect(),
        disk: DiskMeter::start(counted.collect(), None, &spec.limits).step("measure the disk")?,
        private: thrown_away(spec, find),
        in_memory: PathBuf::new(),
        sees_calls: true,
    })
}

/// A fault of ours must not reach further than the program could. In a sandbox that lasts, a later program may be given
/// any folder, so there this only keeps signals and sockets from the host.
fn own_reach(mut reach: Reach, view: &View, lasts: bool) -> Reach {
    reach.devices.extend(["/proc".into(), "/sys/fs/cgroup".into()]);
    reach.write.push(if lasts { "/".into() } else { view.loaders() });
    Reach { read: vec!["/".into()], has_siblings: false, ..reach }
}
