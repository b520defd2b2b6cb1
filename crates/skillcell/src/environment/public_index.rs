//! Which index is the public one. The installers know, so they are asked what they use when nothing is configured.

use std::process::Command;

use reqwest::Url;

use super::Finder;
use super::uv::PIP;
use crate::cache::{Cache, Shelf, read_record, write_record};
use crate::needs::Ecosystem;
use crate::text::pattern;

/// Its host's name. `None` if this machine has no installer to ask.
pub(super) fn host(finder: &Finder<'_>, ecosystem: Ecosystem) -> Option<String> {
    let name = if ecosystem == Ecosystem::Python { "python" } else { "node" };
    let record = Cache::new(&finder.host.cache).shelf(Shelf::Indexes).join(name);
    read_record(&record).or_else(|| {
        let address = if ecosystem == Ecosystem::Python { ask_uv_or_pip(finder) } else { ask_npm(finder) };
        host_of(&address?).inspect(|host| _ = write_record(&record, host))
    })
}

pub(super) fn host_of(address: &str) -> Option<String> {
    Some(Url::parse(address).ok()?.host_str()?.to_owned())
}

/// Both give their default in the help for `--index-url`.
fn ask_uv_or_pip(finder: &Finder<'_>) -> Option<String> {
    let ask = |program: &std::path::Path, start: &[&str]| {
        let mut command = finder.host.program(program).ok()?;
        command
            .args(start)
            .args(["install", "--help"])
            .envs([("PIP_CONFIG_FILE", "/dev/null"), ("COLUMNS", "500")]);
        let help = output(command)?;
        Some(
            pattern!(r"(?s)--index-url <[^>]+>.*?default:?\s+<?(https://[^\s>)]+)").captures(&help)?[1]
                .to_owned(),
        )
    };
    ask("uv".as_ref(), &["pip"]).or_else(|| {
        let pythons = Finder::here(finder.host).pythons();
        pythons.iter().find_map(|python| ask(&python.program.path, &["-ISc", PIP, "--isolated"]))
    })
}

fn ask_npm(finder: &Finder<'_>) -> Option<String> {
    let beside_node =
        || finder.host.program(Finder::here(finder.host).program("node")?.folder().join("npm")).ok();
    let mut command = finder.host.program("npm").ok().or_else(beside_node)?;
    for name in finder.host.variables.keys().filter(|name| name.eq_ignore_ascii_case("npm_config_registry")) {
        command.env_remove(name);
    }
    // npm refuses to read one file as both.
    command.args(["config", "get", "registry", "--userconfig=/dev/null", "--globalconfig=/dev/null/npmrc"]);
    Some(output(command)?.trim().to_owned())
}

fn output(mut command: Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}
