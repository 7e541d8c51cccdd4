# What mcpguard does with no policy at all, written out. Copy it, or extend it and override a line.
version: 1

input:
  secrets: ask          # a provider's key that this server was not given
output:
  secrets: redact
  hidden_text: redact
  injection: warn

pins: true
sampling: {max_tokens: 4096}
limits: {message_size: 64MiB, call_timeout: 10m}
audit: {content: redacted, max_size: 1GiB}

tests:
  - {tool: write_file, arguments: {path: notes.md, content: hello}, expect: allow}
  - {resource: "file:///notes.md", expect: allow}
  - {prompt: summarise, expect: allow}
  - {method: elicitation/create, expect: allow}
  - {method: sampling/createMessage, expect: deny}
  - {method: vendor/unknown, expect: deny}
