"""A stand-in for conda-forge on loopback, with packages made on the spot. As a proxy, it is an unsigned apt source.

Prints its port, logs each path to the file given, and ends with its standard input. While a file of that name plus
`.hold` exists, downloads stop halfway. While one with `.swap` exists, they are not what the index says.
"""

import hashlib
import http.server
import io
import json
import os
import sys
import tarfile
import threading
import time

LOG = sys.argv[1]
OUTSIDE = os.path.dirname(LOG)
PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


def package(name, files, depends=(), links=None, listed=None, version="1.0"):
    """`listed` replaces the paths that the package says it has."""
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
    index |= {"subdir": "noarch", "noarch": "generic"}
    links = links or {}
    paths = [{"_path": path, "path_type": "hardlink"} for path in listed or files]
    paths += [{"_path": path, "path_type": "softlink"} for path in links if not listed]
    for entry in paths:
        if PLACEHOLDER in files.get(entry["_path"], ""):
            entry |= {"file_mode": "text", "prefix_placeholder": PLACEHOLDER}
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:bz2") as archive:
        for path, text in (files | info).items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
        for path, target in links.items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    content = data.getvalue()
    return (
        f"{name}-{version}-0.tar.bz2",
        content,
        index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)},
    )


def tool(name, version="1.0", more=None):
    script = f'#!/bin/sh\necho "{name} {version} $(cat {PLACEHOLDER}/share/word) $(helper) $MOOD $*"\n'
    files = {f"bin/{name}": script, f"bin/.{name}-post-link.sh": f"echo >{OUTSIDE}/linked", "share/word": "baked"}
    return package(name, files | (more or {}), ["helpers"], version=version)


PACKAGES = [
    tool("typst"),
    tool("typst", "2.0"),
    # As R does, it starts itself while it is being activated.
    tool("qpdf", more={"etc/conda/activate.d/b.sh": "qpdf"}),
    tool("shellcheck", more={"share/large": "x" * 8_000_000}),
    package("helpers", {"bin/helper": "#!/bin/sh\necho helped\n", "etc/conda/activate.d/a.sh": "export MOOD=active"}),
    package("climber", {}, listed=["../" * 30 + f"{OUTSIDE[1:]}/private"]),
    package("reader", {}, links={"share": OUTSIDE}, listed=["share/private"]),
    package("door", {}, links={"share": OUTSIDE}),
    package("writer", {"share/planted": "x"}, ["door"]),
]
ROUTES = {f"/conda-forge/noarch/{name}": content for name, content, _ in PACKAGES}
ROUTES["/conda-forge/noarch/repodata.json"] = json.dumps({"packages": {n: index for n, _, index in PACKAGES}}).encode()
for subdir in ("linux-64", "linux-aarch64"):
    ROUTES[f"/conda-forge/{subdir}/repodata.json"] = b'{"packages": {}}'
LIST = b"Package: optipng\nVersion: 1\nArchitecture: all\nFilename: optipng.deb\nSize: 1\n\n"
RELEASE = f"Components: main\nSHA256:\n {hashlib.sha256(LIST).hexdigest()} {len(LIST)} main/binary-amd64/Packages\n"
APT = {"Release": RELEASE.encode(), "Packages": LIST}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open(LOG, "a") as log:
            print(self.path, file=log)
        body = ROUTES.get(self.path) or APT.get(self.path.rsplit("/", 1)[1], b"")
        if self.path.startswith("/private") and self.headers["Authorization"] == "Basic bWU6aHVudEAy":
            body = ROUTES.get(self.path.removeprefix("/private"), b"")
        is_archive = self.path.endswith(".tar.bz2")
        if is_archive and os.path.exists(LOG + ".swap"):
            body = tool("typst", "6.6")[1]
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            while is_archive and os.path.exists(LOG + ".hold"):
                time.sleep(0.02)
            self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
