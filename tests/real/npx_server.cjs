#!/usr/bin/env node
// The program of the packages in `registry.py`: an MCP server that tells how it was started.
// With the argument `install` it is their install script, which records the same in the home folder.
const fs = require('fs')
const path = require('path')

setTimeout(() => process.exit(3), 170000).unref()
const { version } = require('./package.json')
const fdLimit = require('child_process').execSync('ulimit -n').toString()
const facts = JSON.stringify({ version, fdLimit, argv: process.argv, cwd: process.cwd(), env: process.env })
const inHome = name => path.join(process.env.HOME, name)

if (process.argv[2] === 'install') {
  fs.appendFileSync(inHome('installs'), facts + '\n')
  const waiting = setInterval(() => fs.existsSync(inHome('hold')) || clearInterval(waiting), 20)
} else if (!process.env.AWAIT_LOGIN) {
  require('readline').createInterface({ input: process.stdin }).on('line', answer)
} else {
  process.stdin.resume()
}

function answer (line) {
  const { id, method, params } = JSON.parse(line)
  if (id === undefined) return
  if (method === 'tools/call' && params.name === 'crash') process.exit(7)
  const result = {
    initialize: { protocolVersion: '2025-11-25', capabilities: { tools: {} }, serverInfo: { name: 'notes', version } },
    'tools/list': { tools: ['facts', 'crash'].map(name => ({ name, inputSchema: { type: 'object' } })) },
    'tools/call': { content: [{ type: 'text', text: facts }] }
  }[method] || {}
  console.log(JSON.stringify({ jsonrpc: '2.0', id, result }))
}
