import asyncio
import json
import sys

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

job, questions = json.loads(sys.argv[1]), []


async def approve(context, params):
    questions.append(params.message)
    return types.ElicitResult(action="accept", content={"decision": "once"})


async def main():
    mode = "legacy" if job["version"] < "2026" else "auto"
    server = StdioServerParameters(**job["server"])
    if "url" in job:
        http = httpx2.AsyncClient(headers=job["headers"], timeout=60, trust_env=False)
        server = streamable_http_client(job["url"], http_client=http)
    async with Client(server, mode=mode, elicitation_callback=approve) as client:
        tools = (await client.list_tools()).tools
        contents = [(await client.call_tool(*call)).content[0].model_dump(by_alias=True) for call in job["calls"]]
        seen = {"version": client.protocol_version, "tools": len(tools), "contents": contents, "questions": questions}
        print(json.dumps(seen))


asyncio.run(main())
