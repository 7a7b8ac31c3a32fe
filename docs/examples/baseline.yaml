# What a security team asks of every task. No task can loosen it.
#   bailiff serve --baseline baseline.yaml --policy policies/

egress:
  deny:
    - gist.github.com
    - pastebin.com
    - "*.ngrok-free.app"

dlp:
  patterns:
    - id: acme-key
      keywords: [acme_live_]
      regex: 'acme_live_[0-9a-f]{32}'

  # An opaque tunnel would get past that pattern, so a task may set inspect: false only on these hosts.
  allow_uninspected: [pinned.corp.example]

# Ceilings: a task may ask for less.
limits:
  request_bytes: 64MiB
  upload_bytes: 1GB
