# A build job on a shared proxy: it downloads what it needs and publishes nothing.
task_id: ci-build

identity:
  sources: [10.40.3.0/24]   # the runners' network

egress:
  allow:
    - preset: debian
    - preset: go
    - preset: containers

    # The company's mirror has a private address, which this rule alone may reach.
    - host: mirror.corp.example
      methods: [GET, HEAD]
      private: [10.1.0.0/16]

  deny:
    - quay.io   # part of the containers preset, but not used here

limits:
  request_bytes: 1MiB   # a download's request is small
  requests_per_second: 200

tests:
  - {url: "https://mirror.corp.example/pool/a.deb", resolves_to: 10.1.2.3, expect: allow}
  - {url: "https://proxy.golang.org/", resolves_to: 10.1.2.3, expect: deny, reason: private_address}
  - {url: "https://ghcr.io/v2/acme/app/blobs/uploads/", method: POST, expect: deny}
  - {url: "https://quay.io/v2/", expect: deny}
