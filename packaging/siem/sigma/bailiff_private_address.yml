title: A task tried to reach a private address
id: c0f6dbdd-3f7f-43b4-86ce-24d8ecaab705
status: experimental
description: >-
  An allowed name or a redirect led to an address that is not globally routable, such as a cloud's metadata
  service.
tags: [attack.credential-access, attack.t1552.005]
logsource:
  product: bailiff
detection:
  selection:
    event.dataset: bailiff.egress
    event.reason: private_address
  condition: selection
fields: [user.id, destination.domain, message, event.id]
falsepositives:
  - An internal host whose rule lacks a private range
level: high
