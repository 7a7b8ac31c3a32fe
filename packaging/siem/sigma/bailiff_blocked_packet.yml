title: A sandbox sent traffic past the proxy
id: 5ed809ed-23c9-4695-ac6f-050331e9aef6
status: experimental
description: >-
  A program in a sandbox sent packets that were not bound for Bailiff.
tags: [attack.command-and-control, attack.t1095]
logsource:
  product: bailiff
detection:
  selection:
    event.dataset: bailiff.egress
    event.reason: packet_blocked
  condition: selection
fields: [user.id, destination.domain, message, event.id]
falsepositives:
  - A client that tries QUIC or SSH before HTTPS
level: medium
