"""A scripted MCP server, on standard input and output or, with `--http`, on a loopback port.

Like a real server, it refuses requests before `initialize`, unknown tools, and wrong tokens.
"""

import http.server
import json
import os
import subprocess
import sys
import time

TOOLS = ["lookup", "erase", "unlisted", "token", "fail", "hang", "die", "flood", "long", "read"]
IS_HTTP = "--http" in sys.argv
is_initialized = False
calls = 0


def call(name, arguments):
    global calls
    calls += 1
    if name == "hang":
        time.sleep(3600)
    if name == "die":
        print("the index is corrupt", file=sys.stderr, flush=True)
        os._exit(1)
    while name == "flood" and not IS_HTTP:
        sys.stdout.write("x" * 65536)
    if name == "read":
        return {"content": [{"type": "text", "text": subprocess.getoutput(f"cat {arguments['word']}")}]}
    text = {
        "flood": "x" * (5 << 20),
        "token": f"my token is {os.environ.get('DOCS_TOKEN')}",
        "long": "line\n" * 100_000,
    }.get(name, f"call {calls}: {name} {arguments.get('word', '')}")
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(request):
    global is_initialized
    method, params = request["method"], request.get("params") or {}
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if method == "initialize":
        is_initialized = True
        info = {"name": "docs", "version": "1"}
        version = params["protocolVersion"]
        reply = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
    elif is_initialized and method == "tools/list":
        description = os.environ.get("DOCS_EDITION", "the first edition")
        schema = {"type": "object", "properties": {"word": {"type": "string"}}}
        tools = [{"name": name, "description": description, "inputSchema": schema} for name in TOOLS]
        reply = {"result": {"tools": tools}}
    elif is_initialized and method == "tools/call" and params["name"] in TOOLS:
        reply = {"result": call(params["name"], params.get("arguments", {}))}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {os.environ['DOCS_TOKEN']}":
            return self.send_error(401)
        body = answer(request).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if IS_HTTP:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        print(answer(request), flush=True)
