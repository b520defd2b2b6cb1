"""A model that follows a script, behind OpenAI's Responses API on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class ScriptedModel(HTTPServer):
    """Each turn is a list of calls. When there are no more, it says `done`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.turns, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def will_call(self, *calls):
        self.turns.append(calls)

    def outputs(self):
        """What the model has been told of each call, in the order of the calls."""
        told = [item for item in self.requests[-1]["input"] if item.get("type") == "function_call_output"]
        return [item["output"] for item in sorted(told, key=lambda item: item["call_id"])]

    def results(self):
        return [json.loads(output) for output in self.outputs()]

    def reply(self, request):
        self.requests.append(request)
        turn = len(self.requests)
        text = {"type": "output_text", "text": "done", "annotations": []}
        output = [
            {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed", "content": [text]}
        ]
        if self.turns:
            output = [as_call(request, f"{turn}_{index}", *call) for index, call in enumerate(self.turns.pop(0))]
        kind = {"object": "response", "status": "completed", "model": request["model"], "created_at": 1}
        return {**kind, "id": f"resp_{turn}", "output": output}


def as_call(request, number, name, arguments):
    """As in strict mode, every argument is sent."""
    (schema,) = [tool["parameters"] for tool in request["tools"] if tool["name"] == name]
    sent = json.dumps({**dict.fromkeys(schema["properties"]), **arguments})
    return {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": name, "arguments": sent}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.server.reply(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keeps requests out of the test's output."""
