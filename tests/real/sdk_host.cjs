// Connects the TypeScript SDK's client to the servers in its JSON argument, and waits to be killed.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

setTimeout(() => process.exit(1), 170_000);

async function main() {
  for (const server of JSON.parse(process.argv[2])) {
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StdioClientTransport(server));
    await client.listTools();
  }
  console.log("ready");
}

main();
