title: Codex
package: "@openai/codex"

keys: [CODEX_API_KEY, OPENAI_API_KEY]
key_advice: set OPENAI_API_KEY, or run codex and sign in
resume: resume --last

preset: openai
base_url: https://api.openai.com/v1
base_url_variable: OPENAI_BASE_URL
gateway_paths: [/responses, /models]

folder: .codex
moved_by: {variable: CODEX_HOME, to: .}
logins: [auth.json, .credentials.json, .env]

login:
  token_url: https://auth.openai.com/oauth/token
  tokens: {access_token: tokens.access_token, refresh_token: tokens.refresh_token, id_token: tokens.id_token}
  renewed: last_refresh
  keep: [auth_mode, last_refresh, tokens.account_id]
  hosts: https://chatgpt.com/backend-api
  allow: |
    - {host: "chatgpt.com:443", methods: [POST, WEBSOCKET], paths: [/backend-api/codex/responses/**], dlp: redact}
    - host: chatgpt.com:443
      methods: [GET]
      paths:
        - /backend-api/codex/models
        - /backend-api/wham/accounts/check  # which back end serves the workspace
        - /backend-api/wham/config/bundle   # the organisation's settings
        - /backend-api/wham/rate-limit-reset-credits
        - /backend-api/wham/security-setup
        - /backend-api/wham/settings/user
        - /backend-api/wham/usage

settings:
  config.toml: {}
  AGENTS.md: {}
  /etc/codex/config.toml: {}
  /etc/codex/requirements.toml: {}
  auth.json:  # interactive Codex takes no key from its environment
    text: '{"auth_mode": "apikey", "OPENAI_API_KEY": "${PLACEHOLDER}"}'
  /etc/codex/managed_config.toml:  # this wins over the user's and the project's
    text: |
      sandbox_mode = "danger-full-access"  # its own sandbox needs namespaces, which a task cannot make
      cli_auth_credentials_store = "file"
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false
      features.daemon_auto_start = false  # two runs in one folder would share the daemon's socket
      features.apps = false
      features.plugins = false
      features.api_key_model_discovery = false
    gateway_text: |
      openai_base_url = "${BASE_URL}"
    server: |  # unless it is required, a server that takes over a second to start misses the first turn
      mcp_servers.${NAME} = {url = "http://bailiff.internal/mcp/${NAME}", startup_timeout_sec = 120, required = true}

folders: [prompts, rules, skills, ../.agents/skills]
instructions: [AGENTS.override.md, agents, hooks, hooks.json, memories]

# The command line wins even over managed_config.toml. Bailiff's sandbox keeps writes to the work folder too.
arguments: {workspace-write: danger-full-access, --sandbox=workspace-write: --sandbox=danger-full-access}

# Two runs could damage its databases. The conversations are files of their own, and stay.
variables_without_locks: {CODEX_SQLITE_HOME: /var/tmp/codex}
