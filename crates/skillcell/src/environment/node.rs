//! Node environments: a `node_modules` folder made by npm. Bun comes as one of them.

use std::fs;
use std::path::Path;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use skillcell_sandbox::{Machine, Mount, SYSTEM_PATH, Spec};

use super::build::{Builder, Environment, Installer, Record, failed, words};
use super::interpreter::Program;
use super::source::BUILD_LIMITS;
use super::{digests, index};
use crate::cache::{Staged, read_record};
use crate::error::{At, Result};
use crate::lease::Lease;
use crate::needs::{Ecosystem, Requirement, Wanted};
use crate::text::{hash, pattern};

impl Builder<'_> {
    pub(super) async fn node(&self, node: &Program, wanted: &Wanted) -> Result<Environment> {
        let lock = wanted
            .npm_lock
            .as_ref()
            .zip(self.snapshot)
            .and_then(|(path, snapshot)| read_record(&snapshot.files().join(path)))
            .map(versions_only);
        // Native addons are bound to a version of Node, and its size tells one from another.
        let recipe = [self.recipe(
            &format!("node {} {} {}", node.size, node.path.display(), hash(json!(lock).to_string())),
            wanted,
        )];
        if let Some(environment) = self.find(&recipe)? {
            return Ok(environment);
        }
        let _turn = self.take_turn(wanted).await?;
        if let Some(environment) = self.find(&recipe)? {
            return Ok(environment);
        }
        let staged = self.environments.cache.stage()?;
        let files = staged.path().join("files");
        fs::create_dir_all(&files).at(&files)?;
        let (spec, _downloads) = self.npm_sandbox(node, &staged, &files)?;
        let mut left_out =
            self.settle(wanted, &mut Npm { builder: self, spec, folder: &files, lock, wanted }).await?;
        fs::create_dir_all(files.join("node_modules")).at(&files)?;
        if !wanted.sha256.is_empty() {
            digests::check(&self.node_digests(node, &files).await?, &wanted.sha256)?;
        }

        let result: Value = read_record(&files.join("package-lock.json")).unwrap_or_default();
        let name = |path: &str| path.rsplit("node_modules/").next().unwrap_or_default().to_owned();
        let present = || {
            result["packages"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(path, _)| !path.is_empty() && files.join(path).exists())
        };
        let installed = present()
            .map(|(path, package)| {
                format!("npm:{}@{}", name(path), package["version"].as_str().unwrap_or_default())
            })
            .collect();
        let scripted: Vec<String> = present()
            .filter(|(_, package)| package["hasInstallScript"] == true)
            .map(|(path, _)| name(path))
            .collect();
        for package in scripted.iter().filter_map(|name| Requirement::parse(Ecosystem::Node, name).ok()) {
            if let Err(said) = self.run_install_scripts(node, &files, &package.name).await? {
                left_out.push((
                    package,
                    format!("Its install script failed; such scripts get no network:\n{said}"),
                ));
            }
        }
        let [recipe] = recipe;
        self.publish(staged, Record { installed, left_out, ..recipe })
    }

    /// A fetching sandbox that starts in `folder`, which is in `staged`. Hold the lease while it runs.
    pub(super) fn npm_sandbox(
        &self,
        node: &Program,
        staged: &Staged,
        folder: &Path,
    ) -> Result<(Spec, Option<Lease>)> {
        let mut spec = self.with_node(index::for_node(&self.environments.host, node.prefix()), node);
        let (cache, downloads) = self.share_downloads(&mut spec, "npm")?;
        self.lend(&mut spec, staged);
        spec.cwd = self.inside(folder).into();
        // A git dependency would run its `prepare` script despite `--ignore-scripts`. Older npm knows only `git`.
        for (name, value) in [
            ("cache", &*cache),
            ("git", "/bin/false"),
            ("allow_git", "none"),
            ("allow_remote", "none"),
            ("allow_file", "none"),
            ("allow_directory", "none"),
        ] {
            spec.set(format!("npm_config_{name}"), value);
        }
        Ok((spec, downloads))
    }

    /// With no network, no credentials and no download cache.
    async fn run_install_scripts(
        &self,
        node: &Program,
        files: &Path,
        package: &str,
    ) -> Result<Result<String, String>> {
        (self.progress)(&format!("Running the install script of {package}"));
        let mut spec =
            self.with_node(Spec { limits: BUILD_LIMITS, cwd: "/project".into(), ..Spec::new([""; 0]) }, node);
        spec.mounts.extend([
            Mount::read_only(files, "/project"),
            Mount::writable(files.join("node_modules"), "/project/node_modules"),
        ]);
        spec.set("npm_config_nodedir", node.prefix().to_string_lossy());
        spec.set("npm_config_dangerously_allow_all_scripts", "true");
        spec.set("PUPPETEER_SKIP_DOWNLOAD", "1");
        self.step(spec, words(["npm", "rebuild", "--offline", package])).await
    }

    fn with_node(&self, mut spec: Spec, node: &Program) -> Spec {
        spec.mounts.extend(node.mounts(&self.environments.host));
        spec.set("PATH", format!("{}:{SYSTEM_PATH}", node.folder().display()));
        for (name, value) in [
            ("audit", "false"),
            ("fund", "false"),
            ("update_notifier", "false"),
            ("loglevel", "error"),
            ("logs_max", "0"),
        ] {
            spec.set(format!("npm_config_{name}"), value);
        }
        spec
    }
}

/// The npm package that holds Bun for a machine. The `bun` package would fetch every variant.
pub(super) fn bun_package(machine: &Machine) -> Requirement {
    let variant = match &*machine.architecture {
        "x86_64" if machine.has_avx2 => "x64",
        "x86_64" => "x64-baseline",
        other => other,
    };
    Requirement {
        ecosystem: Ecosystem::Node,
        name: format!("@oven/bun-linux-{variant}"),
        detail: String::new(),
    }
}

/// A skill's lock file without its addresses, so that the skill chooses versions and the user the registry.
fn versions_only(lock: Value) -> Value {
    let kept = [
        "version",
        "integrity",
        "dependencies",
        "optionalDependencies",
        "peerDependencies",
        "peerDependenciesMeta",
        "optional",
        "os",
        "cpu",
        "libc",
        "bin",
        "hasInstallScript",
    ];
    let is_plain = |range: &Value| {
        range.as_str().is_some_and(|range| Requirement::parse(Ecosystem::Node, &format!("a@{range}")).is_ok())
    };
    let packages = lock["packages"].as_object().into_iter().flatten().filter(|(path, package)| {
        let mut ranges = kept[2..5].iter().filter_map(|list| package[list].as_object()).flat_map(Map::values);
        path.starts_with("node_modules/")
            && !path.contains("..")
            && package["name"].is_null()
            && is_plain(&package["version"])
            && ranges.all(is_plain)
    });
    let strip = |package: &Value| {
        kept.iter()
            .filter_map(|key| Some((key.to_string(), package.get(key)?.clone())))
            .collect::<Map<_, _>>()
    };
    json!({"lockfileVersion": 3, "packages": packages.map(|(path, package)| (path.clone(), strip(package).into())).collect::<Map<_, _>>()})
}

/// One installation of Node packages, in a sandbox.
struct Npm<'a> {
    builder: &'a Builder<'a>,
    spec: Spec,
    folder: &'a Path,
    lock: Option<Value>,
    wanted: &'a Wanted,
}

impl Npm<'_> {
    async fn run(&self, option: &str) -> Result<Result<String, String>> {
        let argv = words(["npm", "install", "--ignore-scripts", "--omit-lockfile-registry-resolved", option]);
        self.builder.step(self.spec.clone(), argv).await
    }

    /// The packages in npm's lock file, by their paths.
    fn resolved(&self) -> Map<String, Value> {
        let result: Value = read_record(&self.folder.join("package-lock.json")).unwrap_or_default();
        result["packages"].as_object().cloned().unwrap_or_default()
    }

    /// Fails if npm's result has a refused package, as another's dependency. None of its code has run yet.
    fn check_routes(&self) -> Result<(), String> {
        for (path, package) in self.resolved() {
            let Some((_, folder)) = path.rsplit_once("node_modules/") else { continue };
            let name = package["name"].as_str().unwrap_or(folder);
            if let Some(reason) = self.wanted.routes.refusal(name) {
                return Err(format!("Another package needs `{name}`. {reason}"));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Installer for Npm<'_> {
    async fn attempt(&mut self, packages: &[Requirement], install: bool) -> Result<Result<(), String>> {
        let locked = || {
            self.wanted.locked.iter().filter(|pin| {
                pattern!(r"^@\d[\w.+-]*$").is_match(&pin.detail) && pin.ecosystem == Ecosystem::Node
            })
        };
        let ranges = packages.iter().map(|package| {
            let pins: Vec<&Requirement> = locked().filter(|pin| pin.name == package.name).collect();
            let chosen = if let [only] = pins[..] { only } else { package };
            (package.name.clone(), chosen.detail.strip_prefix('@').unwrap_or("*").into())
        });
        // An override with a version in its key applies wherever that version would do.
        let indirect = locked().filter(|pin| packages.iter().all(|package| package.name != pin.name));
        let overrides: Map<_, _> = indirect.map(|pin| (pin.text(), pin.detail[1..].into())).collect();
        let project =
            json!({"private": true, "dependencies": ranges.collect::<Map<_, _>>(), "overrides": overrides});
        let mut lock = self.lock.clone().unwrap_or_else(|| versions_only(Value::Null));
        lock["packages"][""] = json!({"dependencies": project["dependencies"]});
        for (name, content) in [("package.json", project), ("package-lock.json", lock)] {
            fs::write(self.folder.join(name), content.to_string()).at(self.folder)?;
        }
        // By its address, npm would refuse an archive that a registry keeps outside its own path, as it does one that a package
        // names. From a lock file with no addresses, it asks the registry for each by name.
        let mut result = self.run("--package-lock-only").await?;
        if install && result.is_ok() {
            result = self.run("--prefer-offline").await?;
        }
        match result {
            Ok(_) => Ok(self.check_routes()),
            Err(said) if pattern!(r"code (E404|ETARGET|ERESOLVE|EBADPLATFORM|ENOVERSIONS|EALLOW\w+|EINVALID\w+|EUNSUPPORTED\w+)|/bin/false").is_match(&said) => Ok(Err(said)),
            Err(said) => Err(failed("npm", &said)),
        }
    }
}
