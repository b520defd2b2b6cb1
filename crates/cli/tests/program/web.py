"""Servers on loopback: HTTP, HTTPS and a company's proxy. Prints their ports, and logs each request."""

import base64
import gzip
import http.server
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.parse

os.chdir(sys.argv[1])
OPENSSL = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null"
for options in [
    "-keyout ca.key -out ca.pem -subj /CN=ca -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign"
    " -addext subjectKeyIdentifier=hash",
    "-keyout web.key -out web.pem -subj /CN=web -CA ca.pem -CAkey ca.key -addext authorityKeyIdentifier=keyid"
    " -addext subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:api.invalid",
]:
    subprocess.run(f"{OPENSSL} {options}".split(), check=True, capture_output=True)


def log(**entry):
    with open("log", "a") as file:
        file.write(json.dumps(entry) + "\n")


class Site(http.server.SimpleHTTPRequestHandler):
    """Serves the folder `files`, and otherwise repeats the request's credentials, a byte at a time."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if "/private" in self.path and self.headers["Authorization"] != "Basic bWU6aHVudGVyMg==":
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.send_header("Content-Length", "0")
            return self.end_headers()
        if "/files/" in self.path:
            self.path = self.path[self.path.index("/files/") :]
            return super().do_GET()
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        authorization = self.headers.get("Authorization", "")
        basic = base64.b64decode(authorization[6:]).decode() if authorization.startswith("Basic ") else ""
        url = urllib.parse.urlsplit(self.path)
        key = urllib.parse.parse_qs(url.query).get("key", [""])[0]
        log(host=self.headers["Host"], authorization=authorization, basic=basic, key=key, body=sent)
        body = f"hello {authorization} {basic} {url.query}".encode()
        self.send_response(200)
        self.send_header("Echo", authorization)
        if url.path in ("/gzip", "/br"):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", url.path[1:])
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        for byte in body:
            self.wfile.write(bytes([byte]))
            time.sleep(0.0005)

    do_POST = do_GET


class Company(http.server.BaseHTTPRequestHandler):
    """Takes every host to be this machine."""

    def relay(self, port, first):
        log(proxied=self.path, credential=self.headers["Proxy-Authorization"])
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.sendall(first)
            other = {self.connection: upstream, upstream: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.relay(int(self.path.rpartition(":")[2]), b"")

    def do_GET(self):
        head = f"GET {self.path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        self.relay(urllib.parse.urlsplit(self.path).port, (head + "\r\n").encode())


servers = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) for handler in (Site, Site, Company)]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("web.pem", "web.key")
servers[1].socket = context.wrap_socket(servers[1].socket, server_side=True, do_handshake_on_connect=False)
for server in servers:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(*(server.server_port for server in servers), flush=True)
sys.stdin.read()
