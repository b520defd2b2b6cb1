// Loaded by every Node in a sandbox. It grants nothing: it makes Node use the proxy, answers `playwright install`,
// and in a run that holds a secret, keeps Node and Bun from loading the workspace's modules.
"use strict";

const sealed = (process.env.SKILLCELL_SEALED || "").split(":").filter(Boolean);
const isInside = (path) => sealed.some((folder) => `${path}/`.startsWith(`${folder}/`));
const REFUSAL = "a run that holds a secret loads no code from the workspace";

if (process.versions.bun) {
  const folders = sealed.map((folder) => folder.replace(/[^\w/]/g, "\\$&")).join("|");
  const refuse = () => {
    throw new Error(REFUSAL);
  };
  Bun.plugin({ name: "skillcell", setup: (build) => build.onLoad({ filter: new RegExp(`^(${folders})/.*(?<!\\.json)$`) }, refuse) });
} else if (sealed.length > 0) {
  const Module = require("module");
  const findPath = Module._findPath;
  Module._findPath = function (request, paths, ...rest) {
    const isPackage = !/^(\.{0,2}\/|\.{1,2}$)/.test(request);
    const found = findPath.call(this, request, isPackage && paths ? paths.filter((path) => !isInside(path)) : paths, ...rest);
    return found && isInside(found) && !found.endsWith(".json") ? false : found;
  };
  const load = (folders, refusal) => (url, context, next) => {
    const path = url.startsWith("file:") ? decodeURIComponent(new URL(url).pathname) : "";
    if (folders.some((folder) => path.startsWith(`${folder}/`)) && !path.endsWith(".json")) throw new Error(refusal);
    return next(url, context);
  };
  if (Module.registerHooks) {
    Module.registerHooks({ load: load(sealed, REFUSAL) });
  } else if (Module.register && require("worker_threads").isMainThread) {
    const hooks = `export const load = (${load})(...${JSON.stringify([sealed, REFUSAL])})`;
    Module.register(`data:text/javascript,${encodeURIComponent(hooks)}`);
  }
}

// Playwright's Chromium is there already, and no other of its browsers can be had. Its Python package starts this Node too.
const [, script = "", subcommand, ...browsers] = process.argv;
if (/(playwright|patchright)(-core|\/test|\/driver\/package)?(\/cli\.js)?$/.test(script) && /^install(-deps)?$/.test(subcommand)) {
  const named = browsers.filter((word) => !word.startsWith("-"));
  let problem = "";
  if (!process.env.PLAYWRIGHT_BROWSERS_PATH) problem = "not installed: program:chromium";
  else if (named.length > 0 && !named.some((name) => name.startsWith("chrom"))) problem = "only Chromium is provided";
  require("fs").writeSync(2, `skillcell: ${problem || "Chromium is ready, so nothing was installed"}\n`);
  process.exit(problem ? 1 : 0);
}

// Where interfaces cannot be listed, there is only the loopback one. Servers ask as they start.
const os = require("os");
const networkInterfaces = os.networkInterfaces;
os.networkInterfaces = () => {
  try {
    return networkInterfaces();
  } catch {
    return { lo: [{ address: "127.0.0.1", netmask: "255.0.0.0", family: "IPv4", internal: true, cidr: "127.0.0.1/8" }] };
  }
};

// A newer Node uses the proxy by itself, for `fetch` and its global agents.
const usesProxy = process.allowedNodeEnvironmentFlags.has("--use-env-proxy");
if (usesProxy) {
  // Some versions call that experimental at every start.
  const emit = process.emit;
  process.emit = function (event, warning) {
    return event === "warning" && warning.code === "UNDICI-EHPA" ? false : emit.apply(this, arguments);
  };
}
if (!process.versions.bun && process.env.NODE_USE_ENV_PROXY === "1" && /^http:\/\//.test(process.env.HTTPS_PROXY || "")) {
  const http = require("http");
  const proxy = new URL(process.env.HTTPS_PROXY);

  const tunnel = (host, port, secure, done) => {
    const path = `${host.includes(":") && !host.startsWith("[") ? `[${host}]` : host}:${port}`;
    const createConnection = () => require("net").connect({ host: proxy.hostname, port: proxy.port });
    const request = http.request({ method: "CONNECT", path, headers: { host: path }, createConnection });
    request.once("error", done).once("connect", (reply, socket) => {
      if (reply.statusCode !== 200) {
        socket.destroy();
        const error = new Error(`the proxy answered ${reply.statusCode} for ${path}`);
        return done(Object.assign(error, { code: "ECONNREFUSED" }));
      }
      if (!secure) return done(null, socket);
      const name = host.replace(/^\[|\]$/g, "");
      const servername = secure.servername || (require("net").isIP(name) ? undefined : name);
      const wrapped = require("tls").connect({ ...secure, path: undefined, host: name, servername, socket });
      wrapped.once("error", done).once("secureConnect", () => done(null, wrapped.off("error", done)));
    });
    request.end();
  };

  for (const [Agent, isSecure] of [[http.Agent, false], [require("https").Agent, true]]) {
    const own = Agent.prototype.createConnection;
    Agent.prototype.createConnection = function (options, done) {
      const isProxy = options.host === proxy.hostname && String(options.port) === proxy.port;
      const isProxied = isProxy || (usesProxy && this.options.proxyEnv);
      if (typeof done !== "function" || options.socketPath || options.socket || isProxied) return own.apply(this, arguments);
      tunnel(options.host || "localhost", options.port, isSecure && options, done);
    };
  }

  const fetch = globalThis.fetch;
  let isSetUp = false;
  if (fetch && !usesProxy) {
    globalThis.fetch = function (...given) {
      if (!isSetUp) {
        isSetUp = true;
        // The first use of a class of fetch's makes its dispatcher, whose class Node does not export.
        new Headers();
        const key = Symbol.for("undici.globalDispatcher.1");
        const connect = ({ hostname, port, protocol }, done) =>
          protocol === "https:" ? tunnel(hostname, port || 443, {}, done) : tunnel(hostname, port || 80, null, done);
        if (globalThis[key].constructor.name === "Agent") globalThis[key] = new globalThis[key].constructor({ connect });
      }
      return fetch.apply(this, given);
    };
  }
}
