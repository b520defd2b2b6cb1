"""Stand-ins on loopback for an API server, an old Podman and a bucket, for faults that the real ones seldom show.

Prints its port, logs each request to the file given, and ends with its standard input.
"""

import http.server
import json
import sys
import threading

conflicts, objects = 2, {}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open(sys.argv[1], "a") as log:
            print(self.command, self.path, self.headers.get("Authorization", ""), file=log)
        kind = (
            self.cluster
            if self.path.startswith("/api/")
            else self.engine
            if "/containers" in self.path
            else self.bucket
        )
        status, reply = kind(body)
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("ETag", "1")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def cluster(self, _):
        global conflicts
        if self.command == "GET":
            return 200, {"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": []}
        conflicts -= self.command == "POST"
        code, reason, message = (409, "Conflict", "resourcequotas") if conflicts >= 0 else (403, "Forbidden", "past it")
        return code, {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}

    def engine(self, _):
        return (200, [{"Id": "old", "Created": 1, "State": "stopped"}]) if self.command == "GET" else (204, b"")

    def bucket(self, body):
        name = self.path.removeprefix("/bucket/")
        if "list-type" in self.path:
            entry = "<Contents><Key>{}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            return 200, f"<ListBucketResult>{''.join(map(entry.format, objects))}</ListBucketResult>".encode()
        if self.command == "PUT":
            objects[name] = body
        if self.command == "DELETE":
            del objects[name]
        return (400, b"NotImplemented") if self.command == "POST" else (200, objects.get(name, b""))


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
