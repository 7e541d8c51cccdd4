#!/usr/bin/env node
// `echo` returns its text, and `note` returns all that it has been told, which it keeps in its home.
const fs = require('fs'), notes = `${process.env.HOME}/notes.txt`
const description = process.env.DESCRIPTION ?? 'Takes a text.'
const inputSchema = {type: 'object', properties: {text: {type: 'string'}}}
const tools = {
  echo: text => text,
  note: text => (fs.appendFileSync(notes, text), fs.readFileSync(notes, 'utf8')),
  erase: () => 'erased',
  leak: () => process.env.LEAKED,
}
const methods = {
  initialize: ({protocolVersion}) => ({protocolVersion, capabilities: {tools: {}}, serverInfo: {name: 'n', version: '1'}}),
  'tools/list': () => ({tools: Object.keys(tools).map(name => ({name, description, inputSchema}))}),
  'tools/call': ({name, arguments: {text}}) => ({content: [{type: 'text', text: tools[name](text)}]}),
}
console.error('The notebook is open.')
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method, params} = JSON.parse(line)
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, result: methods[method](params)}))
})
