"""A Python index and an npm registry on loopback, behind a password, with packages made on the spot.

Prints its port, logs each path to the file given, and ends with its standard input. While a file of that
name plus `.hold` exists, downloads wait.
"""

import base64
import hashlib
import http.server
import io
import json
import os
import sys
import tarfile
import threading
import time
import zipfile

LOG = sys.argv[1]

# What package code can reach: this server, the password, and a download cache.
REACH = """
import os, socket
def reach():
    found = [name for name, value in os.environ.items() if "hunter2" in value]
    found += [path for path in ("/build", "/workspace", "/skillcell/uv.toml") if os.path.exists(path)]
    try:
        socket.create_connection(("127.0.0.1", PORT), 2).sendall(b"GET /reached HTTP/1.0\\r\\n\\r\\n")
        found.append("network")
    except OSError:
        pass
    return found
"""
# What it does as it loads depends on the file `mode.cfg`.
EAGER = """
import os, sys
MODE, SETTING, ARGUMENTS = open("mode.cfg").read(), os.environ.get("SETTING"), None
def attempt(action):
    try:
        action()
    except OSError:
        pass
if MODE == "write":
    for folder in ("/workspace", os.getcwd()):
        attempt(lambda: open(folder + "/written", "a").write("x"))
if MODE.isdigit():
    import socket
    attempt(lambda: socket.create_connection(("127.0.0.1", int(MODE))).close())
if MODE == "print":
    print("loading")
if MODE == "arguments":
    ARGUMENTS = sys.argv[1:]
if MODE == "home":
    ARGUMENTS = os.path.exists(os.path.expanduser("~/.config/a/b/c.style"))
if MODE == "large":
    HELD = b"x" * (40 << 20)
"""
BACKEND = """
import zipfile
def get_requires_for_build_wheel(config_settings=None):
    return ["beta"]
def build_wheel(folder, config_settings=None, metadata_directory=None):
    import alpha, beta
    name = "source_only-1.0-py3-none-any.whl"
    with zipfile.ZipFile("template.zip") as template, zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for entry in template.namelist():
            wheel.writestr(entry, template.read(entry) or f"REACHED = {reach()}")
    return name
"""
INSTALL_SCRIPT = """
const fs = require("fs");
const done = (network) => fs.writeFileSync("built.json", JSON.stringify({ network, cache: fs.existsSync("/build"),
  password: fs.existsSync(process.env.HOME + "/.npmrc") }));
require("net").connect(PORT, "127.0.0.1").on("connect", function () { done(true); this.destroy(); })
  .on("error", () => done(false));
"""


def wheel(name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        **files,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return data.getvalue()


def tarball(top, files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(f"{top}/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def python_files(port):
    reach, files = REACH.replace("PORT", str(port)), {}
    for name, module, version in [
        *(("alpha", "alpha", version) for version in ("1.0", "2.0")),
        ("beta", "beta", "1.0"),
        ("plugin", "plugin", "1.0"),
        ("pyyaml", "yaml", "6.0"),
        ("torch", "torch", "1.0"),
        ("startup", "startup", "1.0"),
        ("forgetful", "forgetful", "1.0"),
        ("eager", "eager", "1.0"),
        ("yamllint", "yamllint", "1.0"),
    ]:
        content = {f"{module}.py": f"VERSION = '{version}'\ndef main():\n    print('{name}', VERSION)\n{reach}"}
        if name == "forgetful":
            content["forgetful.py"] = "import yaml"
        if name == "eager":
            content["eager.py"] = EAGER
        if name == "startup":
            content["startup.pth"] = "import startup; startup.reach()"
        files[f"{name}-{version}-py3-none-any.whl"] = wheel(name, version, content)
    files["needy-1.0-py3-none-any.whl"] = wheel("needy", "1.0", {"needy.py": ""}, ["alpha"])
    project = '[build-system]\nrequires = ["alpha"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    template = wheel("source_only", "1.0", {"source_only.py": ""}, ["plugin"])
    source = {"pyproject.toml": project, "backend.py": reach + BACKEND, "template.zip": template}
    files["source_only-1.0.tar.gz"] = tarball("source_only-1.0", source)
    files["broken-1.0.tar.gz"] = tarball("broken-1.0", {**source, "backend.py": "raise SystemExit('no compiler')"})
    # Its newest release has a wheel, and a dependency that has none.
    files["mixed-2.0-py3-none-any.whl"] = wheel("mixed", "2.0", {"mixed.py": ""}, ["source-only"])
    files["mixed-2.0.tar.gz"] = files["mixed-1.0.tar.gz"] = files["broken-1.0.tar.gz"]
    files["outer-1.0-py3-none-any.whl"] = wheel("outer", "1.0", {"outer.py": ""}, ["mixed"])
    files["growing-1.0-py3-none-any.whl"] = wheel("growing", "1.0", {"growing.py": "VERSION = '1.0'"})
    files["growing-2.0-py3-none-any.whl"] = wheel("growing", "2.0", {"growing.py": "VERSION = '2.0'"}, ["source-only"])
    files["stuck-1.0-py3-none-any.whl"] = wheel("stuck", "1.0", {"stuck.py": "VERSION = '1.0'"})
    files["stuck-2.0-py3-none-any.whl"] = wheel("stuck", "2.0", {"stuck.py": "VERSION = '2.0'"}, ["broken"])
    files["native-1.0-py3-none-any.whl"] = wheel("native", "1.0", {"native.py": "VERSION = '1.0'"})
    files["native-2.0-py3-none-any.whl"] = wheel("native", "2.0", {"native.py": "VERSION = '2.0'"}, ["compiled"])
    template = wheel("compiled", "1.0", {"compiled.py": ""})
    compiles = "assert os.system(os.environ.get('CC', 'true')) == 0"
    backend = reach + compiles + BACKEND.replace("source_only", "compiled")
    files["compiled-1.0.tar.gz"] = tarball("compiled-1.0", {**source, "backend.py": backend, "template.zip": template})
    files["holder-1.0-py3-none-any.whl"] = wheel("holder", "1.0", {"holder.py": "VERSION = '1.0'"})
    files["holder-2.0-py3-none-any.whl"] = wheel("holder", "2.0", {"holder.py": "VERSION = '2.0'"}, ["moviepy<2"])
    files["modular-1.0-py3-none-any.whl"] = wheel("modular", "1.0", {"modular.py": ""}, ["beta; extra == 'more'"])
    files["moviepy-2.0-py3-none-any.whl"] = wheel("moviepy", "2.0", {"moviepy/__init__.py": "VERSION = '2.0'"})
    older = {"moviepy/__init__.py": "VERSION = '1.0'", "moviepy/editor.py": ""}
    files["moviepy-1.0-py3-none-any.whl"] = wheel("moviepy", "1.0", older)
    files["dated-1.0-py3-none-any.whl"] = wheel("dated", "1.0", {"dated.py": "print 'Python 2'"})
    backend = reach + BACKEND.replace("source_only-1.0", "dated-2.0")
    template = wheel("dated", "2.0", {"dated.py": "VERSION = '2.0'"})
    files["dated-2.0.tar.gz"] = tarball("dated-2.0", {**source, "backend.py": backend, "template.zip": template})
    return files


def routes(port):
    found = {}
    for file, content in python_files(port).items():
        page = f"/simple/{file.split('-')[0].replace('_', '-')}/"
        link = f'<a href="/files/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>'.encode()
        if file.startswith("alpha"):
            link = link.replace(b"<a ", b'<a data-upload-time="202%s-06-01T00:00:00Z" ' % file[6].encode())
        found[page] = found.get(page, b"") + link
        found[f"/files/{file}"] = content
        # A second index, with only some of the packages.
        if file.startswith(("alpha-1.0", "source_only")):
            found[page.replace("simple", "corp")] = link
    for name, versions, fields in [
        ("left", ["1.0.0", "1.1.0"], {}),
        ("right", ["1.0.0", "1.1.0"], {"dependencies": {"left": "^1"}}),
        ("@corp/lib", ["1.0.0"], {"bin": {}}),
        ("needy", ["1.0.0"], {"dependencies": {"@corp/lib": "1"}}),
        ("eager", ["1.0.0"], {}),
        ("stored-apart", ["1.0.0"], {}),
        ("by-address", ["1.0.0"], {"dependencies": {"left": f"http://127.0.0.1:{port}/blobs/stored-apart-1.0.0.tgz"}}),
        (
            "hopeful",
            ["1.0.0"],
            {"optionalDependencies": {"stored-apart": "1", "left": f"http://127.0.0.1:{port}/x.tgz"}},
        ),
        ("built", ["1.0.0"], {"scripts": {"install": "node i.js"}}),
    ]:
        listed = {}
        for version in versions:
            package = {"name": name, "version": version, "bin": {f"{name}-tool": "tool.js"}, **fields}
            path = f"/npm/{name}/-/{name}-{version}.tgz"
            if name == "stored-apart":
                path = f"/blobs/{name}-{version}.tgz"
            files = {
                "package.json": json.dumps(package),
                "index.js": "module.exports = process.argv[2]" if name == "eager" else f"module.exports = '{version}'",
                "tool.js": "#!/usr/bin/env node\nconsole.log('tool', process.argv[2])",
                "i.js": INSTALL_SCRIPT.replace("PORT", str(port)),
            }
            found[path] = tarball("package", files)
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(found[path]).digest()).decode()
            listed[version] = {**package, "dist": {"tarball": f"http://127.0.0.1:{port}{path}", "integrity": integrity}}
        document = {"name": name, "versions": listed, "dist-tags": {"latest": versions[-1]}}
        found[f"/npm/{name.replace('/', '%2f')}"] = json.dumps(document).encode()
    return found


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open(LOG, "a") as log:
            print(self.path, file=log)
        while self.path.startswith("/files") and os.path.exists(LOG + ".hold"):
            time.sleep(0.02)
        known = self.headers["Authorization"] in ("Basic " + base64.b64encode(b"me:hunter2").decode(), "Bearer hunter2")
        known |= self.path.startswith("/blobs")
        body = ROUTES.get(self.path, b"") if known else b""
        self.send_response(200 if body else 404 if known else 401)
        self.send_header(
            "Content-Type", "text/html" if self.path.startswith(("/simple", "/corp")) else "application/json"
        )
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
ROUTES = routes(server.server_port)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
