// Plays a plan with a TypeScript SDK's client: reads it from stdin and prints what happened.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const plan = JSON.parse(readFileSync(0, "utf8"));
const require = createRequire(plan.modules);
const v2 = plan.modern;
const { Client } = require(v2 ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require(
  v2 ? "@modelcontextprotocol/client/stdio" : "@modelcontextprotocol/sdk/client/stdio.js",
);

const prompts = [];
const client = new Client(
  { name: "test", version: "1" },
  { capabilities: plan.answer ? { elicitation: {} } : {}, versionNegotiation: { mode: "auto" } },
);
if (plan.answer) {
  const request = v2 ? "elicitation/create" : require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema;
  client.setRequestHandler(request, ({ params }) => {
    prompts.push(params.message);
    return plan.answer === "accept" ? { action: "accept", content: {} } : { action: plan.answer };
  });
}
await client.connect(new StdioClientTransport({ command: plan.argv[0], args: plan.argv.slice(1), env: plan.env }));
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of plan.calls) results.push(await client.callTool({ name, arguments: args }));
const revision = v2 ? client.getNegotiatedProtocolVersion() : null;
await client.close();
console.log(JSON.stringify({ tools, results, prompts, revision }));
