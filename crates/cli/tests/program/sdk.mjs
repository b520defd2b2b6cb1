import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const job = JSON.parse(process.argv[1]);
const [questions, contents] = [[], []];
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: job.version < "2026" ? "legacy" : "auto" } },
);
client.setRequestHandler("elicitation/create", async ({ params }) => {
  questions.push(params.message);
  return { action: "accept", content: { decision: "once" } };
});
await client.connect(
  job.url
    ? new StreamableHTTPClientTransport(new URL(job.url), { requestInit: { headers: job.headers } })
    : new StdioClientTransport(job.server),
);
const { tools } = await client.listTools();
for (const [name, args] of job.calls) contents.push((await client.callTool({ name, arguments: args })).content[0]);
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools: tools.length, contents, questions }));
await client.close();
