use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use skillcell_backends::{Common, Containers, E2b, Remote};
use skillcell_sandbox::{
    Accounting, Backend, Cell, Ending, Limits, LocalBackend, Mount, Outcome, Outside, Proxy, Reuse, Spec,
    Supervision, Tier, supervise,
};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

pub fn local(tier: Tier, accounting: Accounting) -> Box<dyn Backend> {
    Box::new(LocalBackend::new(Some(tier), accounting))
}

/// On the engine that the environment names.
pub fn remote(tier: Option<Tier>) -> Box<dyn Backend> {
    let cache = PathBuf::from(std::env::var("AREA").expect("an engine")).join("images");
    let common = Common {
        owner: "conformance".into(),
        idle: Duration::from_secs(60),
        tier,
        cache,
        takes_turns: false,
    };
    Box::new(match &*std::env::var("SKILLCELL_TEST_BACKEND").unwrap() {
        "e2b" => Remote::new(E2b::new(Default::default(), |name| std::env::var(name).ok()), common),
        #[cfg(feature = "kubernetes")]
        "kubernetes" => Remote::new(
            skillcell_backends::Kubernetes::new(Default::default(), |name| {
                Ok(std::process::Command::new(name))
            }),
            common,
        ),
        _ => Remote::new(Containers::new(Default::default()), common),
    })
}

/// A backend, and a host folder of which only `work` is mounted.
pub struct Fixture {
    pub backend: Box<dyn Backend>,
    pub spec: Spec,
    /// False on the tier that `doctor` calls weaker.
    pub has_namespaces: bool,
    root: TempDir,
}

impl Fixture {
    pub async fn new(backend: Box<dyn Backend>) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        let mut spec = Spec::new(["python3"]);
        spec.mounts.push(Mount::writable(root.path().join("work"), "/workspace"));
        // The probe's Python need not be the system's.
        let prefix =
            std::process::Command::new("python3").args(["-c", "import sys; print(sys.base_prefix)"]).output();
        let prefix =
            PathBuf::from(String::from_utf8(prefix.expect("python3 on PATH").stdout).unwrap().trim());
        if !skillcell_sandbox::is_system_path(&prefix) && backend.machine().await.unwrap().is_none() {
            spec.mounts.push(Mount::read_only(&prefix, &prefix));
            spec.set("PATH", format!("{}/bin:{}", prefix.display(), skillcell_sandbox::SYSTEM_PATH));
        }
        // A remote sandbox then outlasts each run, so that whatever a run leaves there would show.
        spec.reuse = Some(Reuse { session: root.path().display().to_string(), grant: String::new() });
        spec.cwd = "/workspace".into();
        spec.limits = Limits {
            memory_bytes: Some(1 << 30),
            processes: Some(128),
            disk_bytes: Some(1 << 30),
            cpus: None,
        };
        let has_namespaces = backend.probe().await.unwrap().tier == Tier::Namespaces;
        Self { backend, spec, has_namespaces, root }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn shown(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn how() -> Supervision {
        Supervision::new(Duration::from_secs(60), 1 << 20)
    }

    /// In one that lasts, what is bound from `work` is watched.
    pub fn spec_for(&self, argv: &[&str]) -> Spec {
        let mut spec = Spec { argv: argv.iter().map(|word| word.to_string()).collect(), ..self.spec.clone() };
        for mount in &mut spec.mounts {
            if let Mount::Bind { source, is_watched, .. } = mount {
                *is_watched = self.spec.lasting.is_some() && *source == self.path("work");
            }
        }
        spec
    }

    pub async fn open(&self) -> Cell {
        let proxy = Proxy::new(Vec::new(), Vec::new(), Outside::default()).unwrap();
        Cell::open(&*self.backend, &self.spec_for(&[]), proxy.into()).await.unwrap()
    }

    /// If the spec lasts, in a cell of its own.
    pub async fn run(&self, argv: &[&str], how: Supervision) -> Outcome {
        if self.spec.lasting.is_none() {
            return supervise(&*self.backend, &self.spec_for(argv), how).await.unwrap();
        }
        let (cell, mut earlier) = (self.open().await, self.spec_for(&["true"]));
        // So that the run is not the first, and has another layout than the first.
        earlier.mounts.push(Mount::file("/earlier", ""));
        cell.run(&earlier, Self::how()).await.unwrap();
        let outcome = cell.run(&self.spec_for(argv), how).await.unwrap();
        cell.close(Duration::ZERO).await.unwrap();
        outcome
    }

    pub async fn python(&self, source: &str) -> Outcome {
        self.run(&["python3", "-uc", source], Self::how()).await
    }

    /// Has the probe try each statement, and compares `ok` or the error's name with what is expected.
    pub async fn expect(&self, cases: &[(&str, &str)]) {
        self.expect_with(cases, Self::how()).await;
    }

    pub async fn expect_with(&self, cases: &[(&str, &str)], how: Supervision) {
        let mut argv = vec!["python3", "-c", include_str!("probe.py")];
        argv.extend(cases.iter().map(|(statement, _)| statement));
        let outcome = self.run(&argv, how).await;
        assert_eq!(outcome.ending, Ending::Exited(0), "{}", outcome.stderr.text);
        let found: Vec<_> =
            cases.iter().map(|(statement, _)| *statement).zip(outcome.stdout.text.lines()).collect();
        assert_eq!(found, cases);
    }

    /// Whether a process has our folder's path as an argument. Every engine's processes show in our /proc.
    pub fn is_marked(&self) -> bool {
        let lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
        lines.into_iter().any(|line| line.split('\0').any(|word| word == self.shown("")))
    }

    /// After waiting up to ten seconds for it to go.
    pub async fn has_survivor(&self) -> bool {
        for _ in 0..200 {
            if !self.is_marked() {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        true
    }

    /// With a future that is ready once the program has printed something.
    pub fn watched() -> (Supervision, impl Future<Output = impl Sized>) {
        let (printed, mut heard) = tokio::io::duplex(4096);
        (Supervision { stdout: Some(Box::new(printed)), ..Self::how() }, async move {
            (heard.read_u8().await.unwrap(), heard)
        })
    }
}
