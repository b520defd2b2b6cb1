//! A Python that is started ahead of its run, with the imports that lead a script already made. It serves one run.
//!
//! This side decides whether its sandbox is still the one that the run would get. `preloaded.py` decides whether its
//! imports are the ones that the script would make.

mod pool;

use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Cell, Mount, Mounted, Outcome, Proxy, Spare, Spec, Supervision};

pub(crate) use self::pool::{Spares, Wish};
use crate::error::Result;

const MAIN: &str = "/skillcell/lib/preloaded/main.py";
const CODE: &str = "/skillcell/lib/preloaded/code";
/// Its `__main__` stays as Python has made it, since our code has a namespace of its own.
const START: &str = r#"(lambda own, file: (exec(file.read(), own), file.close(), own["serve"](globals())))({}, open(__file__[:-7] + "code"))"#;
/// How long the imports may take.
const PATIENCE: Duration = Duration::from_secs(15);
/// A spare starts only after this long with no call, so that calls which come back to back pay nothing for it.
pub(crate) const PAUSE: Duration = Duration::from_millis(15);

/// Every Python script's sandbox has these, so that a spare's is no different.
pub(crate) fn mounts() -> [Mount; 2] {
    [Mount::file(MAIN, START), Mount::file(CODE, include_str!("preloaded.py"))]
}

/// The run of a Python script, which a spare could serve.
#[derive(Clone, PartialEq)]
pub(crate) struct Template {
    /// With only the interpreter for its arguments.
    spec: Spec,
    script: String,
}

impl Template {
    /// `None` unless the spec has [`mounts`], and so starts a script.
    pub fn of(spec: &Spec) -> Option<Self> {
        let has_mounts = spec
            .mounts
            .iter()
            .any(|mount| matches!(mount, Mount::File { target, .. } if target == std::path::Path::new(MAIN)));
        let [python, script, ..] = &spec.argv[..] else { return None };
        has_mounts.then(|| Self {
            spec: Spec { argv: vec![python.clone()], ..spec.clone() },
            script: script.clone(),
        })
    }

    pub fn script(&self) -> &str {
        &self.script
    }

    pub fn has_sandbox_of(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    /// Whether a later run of the same script, session and grant has had another sandbox.
    fn is_outdated_by(&self, later: &Self) -> bool {
        self.script == later.script
            && self.spec.reuse == later.spec.reuse
            && self.spec.cwd == later.spec.cwd
            && !self.has_sandbox_of(later)
    }

    /// `modules` is `standard` or `any`.
    fn waiting(&self, modules: &str) -> Spec {
        let mut spec = self.spec.clone();
        spec.argv.extend([MAIN, &self.script, modules].map(String::from));
        spec
    }
}

/// A Python that waits for its script.
pub(crate) struct Preloaded {
    spare: Spare,
    mounted: Mounted,
    /// The top names of the modules that it has loaded.
    modules: Vec<String>,
}

impl Preloaded {
    /// In a sandbox of its own. `None` if an import has failed, printed, used the network or taken too long.
    pub async fn start(backend: &dyn skillcell_sandbox::Backend, template: &Template) -> Option<Self> {
        let mounted = Mounted::now(&template.spec);
        Self::when_ready(Spare::start(backend, &template.waiting("any")).await.ok()?, mounted).await
    }

    /// Nothing keeps a cell's process from the network or the workspace, so there it imports no package.
    pub async fn start_in(cell: &Cell, template: &Template) -> Option<Self> {
        let mounted = Mounted::now(&template.spec);
        Self::when_ready(Spare::start_in(cell, &template.waiting("standard")).await.ok()?, mounted).await
    }

    async fn when_ready(mut spare: Spare, mounted: Mounted) -> Option<Self> {
        let [output, errors] = tokio::time::timeout(PATIENCE, spare.greeting()).await.ok()??;
        let mut words = output.split(' ');
        let is_ready = errors == "ready" && words.next() == Some("ready");
        is_ready.then(|| Self { spare, mounted, modules: words.map(Into::into).collect() })
    }

    /// `None` if it no longer has the mounts that a new sandbox would, or has ended. The run has not begun then.
    pub async fn release(mut self, lifetime: Duration, proxy: Option<Arc<Proxy>>) -> Option<Released> {
        if self.mounted.is_current() && self.spare.release(lifetime, proxy).await {
            return Some(Released(self.spare));
        }
        self.end().await;
        None
    }

    pub async fn end(self) {
        self.spare.end().await;
    }
}

/// A preloaded Python that has been given to a run.
pub(crate) struct Released(Spare);

impl Released {
    /// `spec` is the run's own.
    pub async fn run(self, cell: Option<&Cell>, spec: &Spec, how: Supervision) -> Result<Outcome> {
        let words = spec.argv[1..].join("\0");
        Ok(self.0.run(cell, format!("{:010}{words}", words.len()).into(), how).await?)
    }
}
