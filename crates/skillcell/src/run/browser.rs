//! Lets Playwright, Puppeteer and scripts find a browser wherever they look for one.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use skillcell_sandbox::{Mount, Spec};

use crate::environment::Toolchain;
use crate::workspace::Workspace;

/// Where Playwright is told that its browsers are.
const BROWSERS: &str = "/skillcell/browsers";
const COMMANDS: [&str; 5] =
    ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"];
/// Those in which scripts look for a browser's path.
const VARIABLES: &str = "BROWSER_BIN BROWSER_PATH CHROME_BIN CHROME_BINARY CHROME_EXECUTABLE CHROME_PATH CHROMIUM_BIN CHROMIUM_PATH
    PUPPETEER_EXECUTABLE_PATH";
/// Where Playwright's channel `chrome` and Puppeteer's look.
const CHROME: &str = "/opt/google/chrome/chrome";
/// Playwright's lists of the browsers that it wants, by the folder of each kind of package.
const PYTHON_LISTS: [&str; 2] =
    ["playwright/driver/package/browsers.json", "patchright/driver/package/browsers.json"];
const NODE_LISTS: [&str; 2] = ["playwright-core/browsers.json", "patchright-core/browsers.json"];
/// The program in a browser's folder, as one version of Playwright or another has it.
const PLAYWRIGHT_PROGRAMS: [&str; 6] = [
    "chrome-linux/chrome",
    "chrome-linux64/chrome",
    "chrome-linux-arm64/chrome",
    "chrome-linux/headless_shell",
    "chrome-headless-shell-linux64/chrome-headless-shell",
    "chrome-headless-shell-linux-arm64/chrome-headless-shell",
];

/// A script that starts the browser. Chromium's own sandbox needs the namespaces that ours forbids.
pub(super) fn launcher(browser: &Path) -> String {
    format!(
        "#!/bin/sh\nexec {} --no-sandbox --disable-background-networking --disable-component-update \"$@\"\n",
        browser.display()
    )
}

/// `shims` is the folder that comes first on `PATH`.
pub(super) fn add(spec: &mut Spec, toolchain: &Toolchain, workspace: &Workspace, shims: &str) {
    let Some(browser) = &toolchain.browser else { return };
    let first = format!("{shims}/{}", COMMANDS[0]);
    spec.mounts.push(Mount::file(&first, launcher(browser)));
    spec.mounts.extend(COMMANDS[1..].iter().map(|name| Mount::link(format!("{shims}/{name}"), &first)));
    for name in VARIABLES.split_whitespace() {
        spec.set(name, &first);
    }
    let folders =
        Vec::from_iter(playwright_lists(toolchain, workspace).iter().flat_map(|list| browser_folders(list)));
    if !folders.is_empty() || toolchain.wants_browser {
        spec.mounts.push(Mount::link(CHROME, &first));
    }
    for folder in folders {
        spec.mounts.extend(
            PLAYWRIGHT_PROGRAMS.map(|program| Mount::link(format!("{BROWSERS}/{folder}/{program}"), &first)),
        );
        // Without this mark, Playwright looks for the browser's libraries on the machine.
        spec.mounts.push(Mount::file(format!("{BROWSERS}/{folder}/DEPENDENCIES_VALIDATED"), ""));
    }
    spec.set("PLAYWRIGHT_BROWSERS_PATH", BROWSERS);
}

/// Of the run's environments, and of the project's own Playwright.
fn playwright_lists(toolchain: &Toolchain, workspace: &Workspace) -> Vec<Vec<u8>> {
    let in_python =
        toolchain.site_packages.iter().flat_map(|folder| PYTHON_LISTS.map(|list| folder.join(list)));
    let in_node = toolchain.node_modules.iter().flat_map(|folder| NODE_LISTS.map(|list| folder.join(list)));
    let mut files = Vec::from_iter(
        in_python
            .chain(in_node)
            .filter(|path| path.is_file())
            .filter_map(|path| std::fs::File::open(path).ok()),
    );
    if toolchain.wants_browser {
        let own = workspace.resolve(&format!("node_modules/{}", NODE_LISTS[0]));
        files.extend(own.ok().and_then(|path| workspace.open_resolved(&path).ok()));
    }
    let read = |file: std::fs::File| {
        let mut bytes = Vec::new();
        file.take(1 << 16).read_to_end(&mut bytes).map(|_| bytes).ok()
    };
    files.into_iter().filter_map(read).collect()
}

/// Such as `chromium-1200` and `chromium_headless_shell-1200`.
fn browser_folders(list: &[u8]) -> Vec<String> {
    let list: Value = serde_json::from_slice(list).unwrap_or_default();
    let folder = |browser: &Value| {
        let name = browser["name"]
            .as_str()
            .filter(|name| matches!(*name, "chromium" | "chromium-headless-shell"))?;
        Some(format!("{}-{}", name.replace('-', "_"), browser["revision"].as_str()?.parse::<u32>().ok()?))
    };
    list["browsers"].as_array().into_iter().flatten().filter_map(folder).take(2).collect()
}
