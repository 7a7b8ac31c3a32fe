title: An MCP tool differs from its pin
id: 92a94f2a-ad40-4d34-b397-5f88c19bb815
status: experimental
description: >-
  A tool's name, description or schema is not what was reviewed, or the tool has no pin.
tags: [attack.initial-access, attack.t1195]
logsource:
  product: bailiff
detection:
  selection:
    event.dataset: bailiff.egress
    event.reason: tool_changed
  condition: selection
fields: [user.id, destination.domain, message, event.id]
falsepositives:
  - An upgrade of the MCP server; review it with bailiff pin
level: high
