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

# Chromium opens this folder. The entries of other programs stay closed.
read_without_mounts:
  - /proc

namespaces: true

memory_mib: 8192
processes: 1024
disk_mib: 16384
