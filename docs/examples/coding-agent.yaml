# A coding agent that installs packages, talks to its model, and may push to one repository.
#   GITHUB_TOKEN=... ANTHROPIC_API_KEY=... bailiff run --policy coding-agent.yaml -- your-agent
task_id: coding-agent

egress:
  allow:
    - preset: pypi
    - preset: npm
    - preset: anthropic   # masks a secret in the conversation, and lets it go on
    - preset: github      # clone, fetch and read, of any repository

    # Pushing is a POST to git-receive-pack. git spells the repository as its remote does.
    - host: github.com
      methods: [POST]
      paths: [/acme/site.git/git-receive-pack, /acme/site/git-receive-pack]

    # Open a pull request, but not merge one.
    - host: api.github.com
      methods: [POST]
      paths: [/repos/acme/site/pulls]

# The agent sees placeholders under these names. Bailiff puts in the real values, on these hosts only.
credentials:
  - name: GITHUB_TOKEN
    from: {env: GITHUB_TOKEN}
    hosts: [github.com, api.github.com]
  - name: ANTHROPIC_API_KEY
    from: {env: ANTHROPIC_API_KEY}
    hosts: [api.anthropic.com]

limits:
  upload_bytes: 500MB
  llm_tokens: 5000000

sandbox:
  timeout_seconds: 3600

tests:
  - {url: "https://github.com/acme/site.git/git-receive-pack", method: POST, expect: allow}
  - {url: "https://github.com/acme/tools.git/git-upload-pack", method: POST, expect: allow}
  - {url: "https://github.com/mallory/drop.git/git-receive-pack", method: POST, expect: deny}
  - {url: "https://api.github.com/repos/acme/site/pulls/7/merge", method: PUT, expect: deny}
  - {url: "https://api.github.com/gists", method: POST, expect: deny}
  - {url: "https://registry.npmjs.org/left-pad", method: PUT, expect: deny, reason: method_not_allowed}
