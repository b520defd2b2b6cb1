use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use skillcell_sandbox::{
    Accounting, Backend, Ending, Limits, LocalBackend, Mount, Outcome, Spec, Supervision, Tier, supervise,
};
use tempfile::TempDir;

pub fn local(tier: Tier, accounting: Accounting) -> LocalBackend {
    LocalBackend { tier: Some(tier), accounting }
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
    pub async fn new(backend: impl Backend + 'static) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        let mut spec = Spec::new(["python3"]);
        spec.mounts.push(Mount::writable(root.path().join("work"), "/workspace"));
        // The probe's Python need not be the system's.
        let prefix =
            std::process::Command::new("python3").args(["-c", "import sys; print(sys.base_prefix)"]).output();
        let prefix =
            PathBuf::from(String::from_utf8(prefix.expect("python3 on PATH").stdout).unwrap().trim());
        if !skillcell_sandbox::is_system_path(&prefix) {
            spec.mounts.push(Mount::read_only(&prefix, &prefix));
        }
        spec.set("PATH", format!("{}/bin:{}", prefix.display(), skillcell_sandbox::SYSTEM_PATH));
        spec.cwd = "/workspace".into();
        spec.limits = Limits {
            memory_bytes: Some(1 << 30),
            processes: Some(128),
            disk_bytes: Some(1 << 30),
            cpus: None,
        };
        let has_namespaces = backend.probe().await.unwrap().isolation != "landlock";
        Self { backend: Box::new(backend), spec, has_namespaces, root }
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

    pub async fn run(&self, argv: &[&str], how: Supervision) -> Outcome {
        let spec = Spec { argv: argv.iter().map(|word| word.to_string()).collect(), ..self.spec.clone() };
        supervise(&*self.backend, &spec, how).await.unwrap()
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

    /// Whether a process still holds the lock on `work/lock`, after waiting up to ten seconds for it to go.
    pub async fn lock_is_held(&self) -> bool {
        let file = fs::File::open(self.path("work/lock")).unwrap();
        for _ in 0..1000 {
            if file.try_lock().is_ok() {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        true
    }

    pub async fn wait_for(&self, path: &str) {
        while !self.path(path).exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
