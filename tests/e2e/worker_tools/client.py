"""Calls the MCP endpoint of a command agent, and prints the answer on one line.

Usage: client.py TOOL [JSON], or client.py --list. The exit code is 0 even if the tool fails.
"""

import json
import os
import sys
import urllib.request


def request(method, **params):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Authorization": f"Bearer {os.environ['ROPEWALK_MCP_TOKEN']}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(os.environ["ROPEWALK_MCP_URL"], body, headers)) as response:
        return json.load(response)["result"]


def call(tool, **arguments):
    result = request("tools/call", name=tool, arguments=arguments)
    assert result["isError"] == result["content"][0]["text"].startswith("error "), result
    return " ".join(result["content"][0]["text"].split())


if __name__ == "__main__":
    if sys.argv[1] == "--list":
        print("; ".join(f"{tool['name']}: {tool['description'][:18]}" for tool in request("tools/list")["tools"]))
    else:
        print(call(sys.argv[1], **json.loads(sys.argv[2] if len(sys.argv) > 2 else "{}")))
