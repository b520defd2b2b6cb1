//! A Python or Node that is started ahead of its run, with the imports that lead a script already made. It serves one run.
//!
//! This side decides whether its sandbox is still the one that the run would get. `preloaded.py` or `preloaded.cjs`
//! decides whether its imports are the ones that the script would make.

mod pool;

use std::sync::Arc;
use std::time::Duration;

use skillcell_sandbox::{Cell, Mount, Mounted, Outcome, Proxy, Spare, Spec, Supervision};

pub(crate) use self::pool::{Spares, Wish};
use crate::error::Result;
use crate::runner::Runner;

const MAIN: &str = "/skillcell/lib/preloaded/main.py";
const CODE: &str = "/skillcell/lib/preloaded/code";
const NODE_MAIN: &str = "/skillcell/lib/preloaded/main.cjs";
/// Its `__main__` stays as Python has made it, since our code has a namespace of its own.
const START: &str = r#"(lambda own, file: (exec(file.read(), own), file.close(), own["serve"](globals())))({}, open(__file__[:-7] + "code"))"#;
/// How long the imports may take.
const PATIENCE: Duration = Duration::from_secs(15);
/// After a run, a spare starts only after this long with no call. One that comes at once is quicker without it.
pub(crate) const PAUSE: Duration = Duration::from_millis(15);

/// Every sandbox of such a script has these, so that a spare's is no different. There are none if the caller sets one of
/// the interpreter's own variables, which can change where it looks for modules and how it starts.
pub(crate) fn mounts<'a>(runner: &Runner, mut variables: impl Iterator<Item = &'a String>) -> Vec<Mount> {
    match runner {
        Runner::Python if !variables.any(|name| name.starts_with("PYTHON")) => {
            vec![Mount::file(MAIN, START), Mount::file(CODE, include_str!("preloaded.py"))]
        }
        Runner::Node if !variables.any(|name| name.starts_with("NODE_")) => {
            vec![Mount::file(NODE_MAIN, include_str!("preloaded.cjs"))]
        }
        _ => Vec::new(),
    }
}

/// The run of a script, which a spare could serve.
#[derive(Clone, PartialEq)]
pub(crate) struct Template {
    /// With only the interpreter for its arguments.
    spec: Spec,
    script: String,
    /// What follows the interpreter in a spare's arguments.
    start: &'static [&'static str],
}

impl Template {
    /// `None` unless the spec has [`mounts`], and so starts a script.
    pub fn of(spec: &Spec) -> Option<Self> {
        let start = spec.mounts.iter().find_map(|mount| match mount {
            Mount::File { target, .. } if target == MAIN => Some(&[MAIN][..]),
            // No file has that name, so a Node that does not take up the run's script fails.
            Mount::File { target, .. } if target == NODE_MAIN => {
                Some(&["--require", NODE_MAIN, "/var/empty/script"][..])
            }
            _ => None,
        })?;
        let [interpreter, script, ..] = &spec.argv[..] else { return None };
        Some(Self {
            spec: Spec { argv: vec![interpreter.clone()], ..spec.clone() },
            script: script.clone(),
            start,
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
        spec.argv.extend(self.start.iter().chain(&[&*self.script, modules]).map(ToString::to_string));
        if self.start.contains(&NODE_MAIN) {
            // Node remembers the `package.json` of the folder in which it starts, so it goes to the run's later.
            let folder = std::mem::replace(&mut spec.cwd, "/".into());
            spec.argv.push(folder.to_string_lossy().into_owned());
        }
        spec
    }
}

/// An interpreter that waits for its script.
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

/// A preloaded interpreter that has been given to a run.
pub(crate) struct Released(Spare);

impl Released {
    /// `spec` is the run's own.
    pub async fn run(self, cell: Option<&Cell>, spec: &Spec, how: Supervision) -> Result<Outcome> {
        let words = spec.argv[1..].join("\0");
        Ok(self.0.run(cell, format!("{:010}{words}", words.len()).into(), how).await?)
    }
}
