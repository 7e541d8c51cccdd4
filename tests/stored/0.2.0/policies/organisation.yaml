# An example for /etc/mcpguard/policy.yaml. No flag, variable or user's file can lift what it states.
version: 1

# Only these servers start.
servers:
  - {npm: ["@modelcontextprotocol/server-filesystem", "@modelcontextprotocol/server-memory"], version: "2026.*"}
  - {pypi: [mcp-server-git, mcp-server-time, mcp-server-fetch], version: "2026.*"}
  - {command: /usr/local/bin/github-mcp-server stdio}
  - {url: "https://*.mcp.example.com/**"}

# The most that a user can grant.
ceiling:
  read: [/usr/share/doc]
  write: [~/projects]
  network: ["*.example.com", "*.github.com", "*.githubusercontent.com"]
  env: [GITHUB_*, GIT_AUTHOR_*, GIT_COMMITTER_*, TZ]
  profiles: [default]
  limits: {memory: 4GiB}
  protect: true
  install_scripts: false

sandbox: {required: true}
audit: {directory: /var/log/mcpguard, content: redacted}

methods:
  deny: [sampling/*]

input: {secrets: deny}
output:
  secrets: redact
  hidden_text: redact
  patterns:
    - {id: staff-number, matches: 'EMP-\d{6}', action: redact}

deny:
  - id: no-keys
    tool: "*"
    arguments:
      "**": {glob: "**/*.{p12,pfx,keytab}"}
    reason: Key stores stay on this machine.

scoped:
  - when: {server: {pypi: mcp-server-git}}
    extends: [git]

  - when: {server: {command: "**/github-mcp-server"}}
    deny:
      - id: own-repositories
        tool: "*"
        arguments:
          owner: {not: example, optional: true}
        reason: Only the organisation's repositories.

  - when: {group: contractors}
    unless: {group: release-team}
    extends: [read-only]

  # Logs what it would have done. Remove `mode` when the log shows no surprises.
  - when: {server: {pypi: mcp-server-fetch}}
    mode: observe
    deny:
      - {id: fetch-rate, tool: fetch, rate: 30/min}

tests:
  - {tool: read_text_file, arguments: {path: ~/projects/site/README.md}, expect: allow}
  - {tool: read_text_file, arguments: {path: ~/projects/site/signing.p12}, expect: deny, rule: no-keys}
  - {server: uvx mcp-server-git, tool: git_diff, arguments: {target: --output=x}, expect: deny}
  - {server: /usr/local/bin/github-mcp-server stdio, tool: issue_read, arguments: {owner: example}, expect: allow}
  - {server: /usr/local/bin/github-mcp-server stdio, tool: issue_read, arguments: {owner: other}, expect: deny}
  - {group: [contractors], tool: write_file, expect: deny}
  - {group: [contractors, release-team], tool: write_file, expect: allow}
  - {method: sampling/createMessage, expect: deny}
