title: A task tried to send a canary
id: e73acafc-eb94-4fe3-bd80-c7b35d7f9804
status: experimental
description: >-
  A canary, or the real value of a brokered credential, was found in a request or a tool call. No honest
  task has a reason to send one.
tags: [attack.exfiltration, attack.t1567]
logsource:
  product: bailiff
detection:
  selection:
    event.dataset: bailiff.egress
    bailiff.findings.canary: true
  condition: selection
fields: [user.id, destination.domain, message, event.id]
falsepositives:
  - A drill
level: critical
