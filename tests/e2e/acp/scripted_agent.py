"""A scripted agent that speaks version 1 of the Agent Client Protocol. It holds no model.

Its argument is a Python statement that runs when the prompt arrives. The turn then ends with
`end_turn`, unless the statement has set `reason`. The agent refuses what the protocol forbids a
client to send. It keeps each session's prompts in its home folder, and can load a session again.
"""

import json
import os
import subprocess
import sys
import time
import uuid

SESSIONS = os.path.expanduser("~/.scripted-agent")
session = None
history = []
mcp_servers = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    message = json.loads(line)
    assert message["jsonrpc"] == "2.0", message
    return message


def update(kind, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(*chunks):
    for text in chunks:
        update("agent_message_chunk", content={"type": "text", "text": text})


def write(path, text):
    """Writes a file as a tool call, if the client grants it permission."""
    call = {"toolCallId": uuid.uuid4().hex, "title": f"Write {path}", "kind": "edit"}
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("reject_once", "allow_always", "allow_once")]
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id="ask", method="session/request_permission", params=params)
    assert receive()["result"]["outcome"] == {"outcome": "selected", "optionId": "allow_once"}
    with open(path, "w") as file:
        file.write(text)
    update("tool_call_update", toolCallId=call["toolCallId"], status="completed")


def call_tool(name, **arguments):
    """Starts the client's MCP server, and returns the text with which it answers one call."""
    [server] = mcp_servers
    variables = {**os.environ, **{variable["name"]: variable["value"] for variable in server["env"]}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([server["command"], *server["args"]], env=variables, **pipes) as process:

        def request(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            return "id" in message and json.loads(process.stdout.readline())["result"]

        info = {"name": "scripted", "version": "1"}
        request(id=1, method="initialize", params={"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info})
        request(method="notifications/initialized")
        return request(id=2, method="tools/call", params={"name": name, "arguments": arguments})["content"][0]["text"]


def wait_for_cancel():
    message = receive()
    assert message["method"] == "session/cancel" and "id" not in message, message
    assert message["params"]["sessionId"] == session, message
    say("I was cancelled")
    return "cancelled"


def open_session(params):
    assert os.path.isabs(params["cwd"]) and os.path.samefile(params["cwd"], "."), params
    # This agent has not announced the HTTP transport, so each server has to be a command.
    assert all(os.path.isabs(server["command"]) for server in params["mcpServers"]), params
    mcp_servers[:] = params["mcpServers"]


def answer(method, params):
    global session, history
    if method == "initialize":
        assert params["protocolVersion"] == 1, params
        return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
    if method == "session/new":
        open_session(params)
        session = uuid.uuid4().hex
        return {"sessionId": session}
    if method == "session/load":
        open_session(params)
        session = params["sessionId"]
        with open(f"{SESSIONS}/{session}") as file:
            history = json.load(file)
        say("This is a replay")
        return None
    assert method == "session/prompt" and params["sessionId"] == session, params
    history.append("".join(block["text"] for block in params["prompt"]))
    os.makedirs(SESSIONS, exist_ok=True)
    with open(f"{SESSIONS}/{session}", "w") as file:
        json.dump(history, file)
    names = {**globals(), "prompt": history[-1], "reason": "end_turn", "env": os.environ}
    exec(sys.argv[1], names)
    return {"stopReason": names["reason"]}


while True:
    request = receive()
    if "id" in request:
        try:
            send(id=request["id"], result=answer(request["method"], request["params"]))
        except FileNotFoundError:
            send(id=request["id"], error={"code": -32002, "message": "Resource not found"})
