# For a server that you do not know yet. Reading goes ahead, and whatever may change or send something needs consent.
version: 1
extends: [default]

sandbox: {protect: true, install_scripts: false}

methods:
  deny: [sampling/*]
elicitation: {urls: []}

ask:
  - id: changes
    tool: "*"
    annotations: {readOnlyHint: false}
    reason: This tool does not declare itself read-only.
  - id: changes-by-name
    tool: ["*write*", "*delete*", "*remove*", "*exec*", "*send*", "*upload*", "run*", "*_run", "*shell*"]
    reason: This tool's name says that it changes or sends something.
  - id: leak
    tool: "*"
    annotations: {openWorldHint: true}
    after: [untrusted, private]
    reason: The model has read both untrusted and private content, and this tool reaches the outside.
  - id: steered
    resource: "*"
    after: [untrusted, private]
    reason: The model has read both untrusted and private content, and a URI can carry data.

input: {secrets: deny, hidden_text: deny}
output: {injection: deny}
limits: {message_size: 16MiB, call_timeout: 5m}

tests:
  - {tool: search, annotations: {readOnlyHint: true}, expect: allow}
  - {tool: search, expect: ask, rule: changes, name: a tool without annotations may do anything}
  - {tool: delete_all, annotations: {readOnlyHint: true}, expect: ask, rule: changes-by-name}
  - {tool: search, annotations: {readOnlyHint: true}, after: [untrusted], expect: allow}
  - {tool: search, annotations: {readOnlyHint: true}, after: [untrusted, private], expect: ask, rule: leak}
  - {resource: "https://example.com/?q=1", after: [untrusted, private], expect: ask, rule: steered}
  - {method: sampling/createMessage, expect: deny}
