# For servers that drive Chromium, such as @playwright/mcp.
extends: default

read:
  - /etc/chromium
  - /etc/chromium.d
  - /etc/opt/chrome
  - /opt/google/chrome
  - /opt/microsoft/msedge
  - /var/cache/fontconfig
  - ~/.cache/ms-playwright

# Each of Chromium's processes reads its own entry. This shows other programs' command lines, though not their variables.
read_without_mounts:
  - /proc

namespaces: true

memory_mib: 8192
processes: 1024
