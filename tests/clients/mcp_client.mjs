// Calls a server through the official MCP client, and prints what it got as JSON.
// usage: node mcp_client.mjs NODE_MODULES legacy|auto CALLS_AS_JSON COMMAND...
import { createRequire } from "node:module";

const [modules, mode, calls, command, ...args] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const { tools } = await client.listTools();
const answers = [];
for (const [name, given] of JSON.parse(calls)) {
  const { content } = await client.callTool({ name, arguments: given });
  answers.push(content[0].text);
}
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, answers }));
await client.close();
