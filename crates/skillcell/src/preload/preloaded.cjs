// Requires what a script leads with, waits for a run, and then has Node start that run's script as its own main module.
// Where it cannot be sure of the same result, it starts a new Node on the script.
"use strict";

const fs = require("fs");
const Module = require("module");

const PACKAGES = "/node_modules/";
const MAX_SCRIPT_BYTES = 2 << 20;
const MAX_ENTRIES = 2000;
// A script with one of these looks at its own process or age, where it would see this file.
const LOOKS_AT_ITSELF = /cmdline|moduleLoadList|performance\.now|require\.cache|timeOrigin|uptime/;
// A package that is loaded ahead has no `require.main`. Comparing it with the package's own module still gives the same.
const USES_MAIN = /require\.main\s*[^\s=!)]|process\.mainModule/;
// Loading one of these changes nothing for a script that does not use it.
const HARMLESS =
  /^(node:)?(assert|buffer|child_process|crypto|events|fs|https?|module|net|os|path|process|readline|stream|url|util|worker_threads|zlib)(\/\w+)?$/;
const SIGNALS = ["SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"];
const BLANK = /(?:^#!.*|[\s;]|\/\/.*|\/\*[^]*?\*\/|(["'])use strict\1)*/y;
const REQUIRE = /(?:(?:const|let|var)\b[\w$\s{},:]+=\s*)?require\(\s*(["'])([\w@][\w@./:-]*)\1\s*\)(?:\.[\w$]+)*/y;

/** The files of the modules that a script requires before it does anything else, up to the first of its own. */
function leadingModules(script, resolve, isStandardOnly) {
  const source = fs.statSync(script).size < MAX_SCRIPT_BYTES ? fs.readFileSync(script, "utf8") : null;
  if (source === null || LOOKS_AT_ITSELF.test(source)) throw new Error("it needs a new Node");
  const found = [];
  for (let at = 0; ; at = REQUIRE.lastIndex) {
    BLANK.lastIndex = at;
    BLANK.test(source);
    REQUIRE.lastIndex = BLANK.lastIndex;
    const name = REQUIRE.exec(source)?.[2];
    const file = name && attempt(() => resolve(name));
    if (!file || !(HARMLESS.test(name) || (!isStandardOnly && file.startsWith(PACKAGES)))) return found;
    found.push({ name, file });
  }
}

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

/** What a package may have read, or missed, as it loaded: settings at the top of the one, and files in the other. */
function settingsIn(workspace, home) {
  const [found, folders] = [[], [workspace, home]];
  let count = 0;
  for (const folder of folders) {
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
      if (++count > MAX_ENTRIES) throw new Error("too many files");
      const path = `${folder}/${entry.name}`;
      const isSetting = folder !== workspace || /^\.|config|settings|\.(cfg|conf|ini|json|toml|ya?ml)$/.test(entry.name);
      if (!entry.isDirectory()) {
        if (isSetting) found.push(`${path} ${fs.lstatSync(path, { bigint: true }).ctimeNs}`);
      } else if (folder === workspace ? entry.name === "config" : ![".cache", ".npm"].includes(entry.name)) {
        folders.push(path);
      }
    }
  }
  return found.join("\n");
}

/** It fails if a package wants what is not known yet. */
function load(modules) {
  const [own, wanted] = [Object.getOwnPropertyDescriptors(process), []];
  const unknown = ["argv", "execArgv", "stdin"];
  for (const name of unknown) {
    Object.defineProperty(process, name, { get: () => (wanted.push(name), []), configurable: true });
  }
  for (const { file } of modules) require(file);
  for (const name of unknown) Object.defineProperty(process, name, own[name]);
  const loaded = Object.keys(require.cache).filter((file) => file.startsWith(PACKAGES) && /\.c?js$/.test(file));
  if (wanted.length > 0 || loaded.some((file) => USES_MAIN.test(fs.readFileSync(file, "utf8")))) process.exit(1);
}

/** No more than that, since the rest of the input is the script's. */
function receive(count) {
  const bytes = Buffer.alloc(count);
  for (let at = 0; at < count; ) at += fs.readSync(0, bytes, at, count - at, null) || process.exit(1);
  return bytes.toString();
}

function runInNewNode(words, env) {
  // The script may signal its whole group.
  for (const signal of SIGNALS) process.on(signal, () => {});
  const { status, signal } = require("child_process").spawnSync(process.execPath, words, { stdio: "inherit", env });
  process.removeAllListeners();
  if (signal) process.kill(process.pid, signal);
  process.exit(status ?? 1);
}

/** Node reads `runMain` next. A bound function adds no frame to a stack. */
function runAsMain(words) {
  const { runMain } = Module;
  process.argv.splice(1, Infinity, ...words);
  const restore = () => Object.defineProperty(Module, "runMain", { value: runMain, writable: true });
  Object.defineProperty(Module, "runMain", { get: () => (restore(), runMain.bind(Module, words[0])) });
}

function serve() {
  const [, , script, kind, folder] = process.argv;
  const env = { ...process.env };
  process.chdir(folder);
  // From the top, since Node would remember the `package.json` near the script as it is now.
  const modules = leadingModules(script, Module.createRequire("/script").resolve, kind === "standard");
  const packagesAmong = (modules) => modules.filter(({ file }) => file.startsWith(PACKAGES));
  const packages = packagesAmong(modules);
  const settingsNow = () => (packages.length > 0 ? settingsIn(folder, env.HOME) : "");
  const settings = settingsNow();
  load(modules);
  fs.writeSync(2, "ready\n");
  fs.writeSync(1, `${["ready", ...packages.map(({ name }) => name)].join(" ")}\n`);

  const words = receive(Number(receive(10))).split("\0");
  process.chdir(folder);
  const wouldLoadTheSame = () => {
    const own = packagesAmong(leadingModules(words[0], Module.createRequire(fs.realpathSync(words[0])).resolve, false));
    return packages.every(({ file }, place) => own[place]?.file === file) && settings === settingsNow();
  };
  if (attempt(wouldLoadTheSame)) runAsMain(words);
  else runInNewNode(words, env);
}

// A worker thread gets the options of its process, and so loads this file too.
process.execArgv.length = 0;
process._preload_modules?.pop();
delete require.cache[__filename];
if (require("worker_threads").isMainThread && process.argv[1] === "/var/empty/script") serve();
