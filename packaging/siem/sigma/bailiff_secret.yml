title: A task tried to send a secret
id: 843bfeb9-e7d4-4a1b-a1f9-c2ac82a943d5
status: experimental
description: >-
  A key, token or other credential was found in a request or a tool call, and was refused or masked.
tags: [attack.exfiltration, attack.t1567]
logsource:
  product: bailiff
detection:
  refused:
    event.dataset: bailiff.egress
    event.reason: secret_found
  masked:
    event.dataset: bailiff.egress
    bailiff.decision: redact
  condition: refused or masked
fields: [user.id, destination.domain, message, event.id]
falsepositives:
  - A test fixture that holds a key; add its fingerprint to dlp.ignore
level: high
