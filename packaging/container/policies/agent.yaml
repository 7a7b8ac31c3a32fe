task_id: agent
identity:
  sources: [172.30.128.0/24]
egress:
  allow:
    - preset: pypi
tests:
  - {url: "https://pypi.org/simple/requests/", expect: allow}
  - {url: "https://example.com/", expect: deny}
