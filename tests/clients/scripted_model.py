"""A model on loopback whose every answer is chosen by the test."""

from __future__ import annotations

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    """Puts each turn of the conversation in `requests`, and answers it with the next events in `replies`.

    Requests that are no turn, such as one for a title or a count of tokens, get a 404.
    """

    daemon_threads = True

    def __init__(self, is_turn):
        super().__init__(("127.0.0.1", 0), Handler)
        self.is_turn = is_turn
        self.requests = queue.Queue()
        self.replies = queue.Queue()
        self.url = "http://{}:{}".format(*self.server_address)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.server.is_turn(self.path, body):
            self.send_error(404)
            return
        self.server.requests.put(body)
        events = self.server.replies.get()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
