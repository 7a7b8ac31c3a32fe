title: Claude Code
package: "@anthropic-ai/claude-code"

keys: [ANTHROPIC_AUTH_TOKEN, ANTHROPIC_API_KEY, CLAUDE_CODE_OAUTH_TOKEN]
key_advice: set ANTHROPIC_API_KEY, or run claude and sign in
resume: --continue

preset: anthropic
base_url: https://api.anthropic.com
base_url_variable: ANTHROPIC_BASE_URL
gateway_paths: [/v1/messages, /v1/models, /api/hello]

policy: |
  allow:
    - host: api.anthropic.com:443
      methods: [GET, HEAD]
      paths:
        - /api/hello                      # the check of the connection
        - /api/claude_code/settings       # the organisation's settings
        - /api/claude_code/policy_limits
        - /api/claude_cli/bootstrap
        - /api/claude_code_penguin_mode   # whether the organisation has fast mode
        - /api/web/domain_info            # WebFetch asks before each new host
    - {host: "platform.claude.com:443", methods: [GET, HEAD], paths: [/v1/oauth/hello]}

folder: .claude
moved_by: {variable: CLAUDE_CONFIG_DIR, to: .}
logins: [.credentials.json]

login:
  token_url: https://platform.claude.com/v1/oauth/token
  tokens: {access_token: claudeAiOauth.accessToken, refresh_token: claudeAiOauth.refreshToken}
  ends: {expires_in: claudeAiOauth.expiresAt, refresh_token_expires_in: claudeAiOauth.refreshTokenExpiresAt}
  keep: [claudeAiOauth.expiresAt, claudeAiOauth.refreshTokenExpiresAt, claudeAiOauth.scopes,
         claudeAiOauth.subscriptionType, claudeAiOauth.rateLimitTier]
  hosts: ""
  allow: |
    - {host: "api.anthropic.com:443", methods: [GET], paths: [/api/oauth/profile, /api/oauth/usage]}

settings:
  settings.json: &own_way_out  # other sources of a key, other routes, and a sandbox that cannot start in this one
    drop: [apiKeyHelper, sandbox, env.ANTHROPIC_API_KEY, env.ANTHROPIC_AUTH_TOKEN, env.CLAUDE_CODE_OAUTH_TOKEN,
           env.HTTP_PROXY, env.HTTPS_PROXY, env.NO_PROXY, env.http_proxy, env.https_proxy,
           env.no_proxy, env.NODE_EXTRA_CA_CERTS, env.GH_TOKEN, env.GITHUB_TOKEN]
  /etc/claude-code/managed-settings.json: *own_way_out
  CLAUDE.md: {}
  keybindings.json: {}
  .claude.json:
    layers: [../.claude.json, .claude.json]
    keep: [hasCompletedOnboarding, theme, editorMode]  # the rest may hold a key, and tells of other projects
    # Otherwise Claude Code asks whether to use the placeholder, and advises against it.
    set: '{"customApiKeyResponses": {"approved": ["${PLACEHOLDER_TAIL}"], "rejected": []}}'
    server: '{"mcpServers": {"${NAME}": {"type": "http", "url": "http://bailiff.internal/mcp/${NAME}"}}}'

folders: [agents, commands, hooks, output-styles, plugins, rules, skills]
instructions: [projects/*/memory]

variables:
  CLAUDE_CONFIG_DIR: ${HOME}/.claude  # so that .claude.json is kept too
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  DISABLE_INSTALLATION_CHECKS: "1"

passed: [ANTHROPIC_MODEL, ANTHROPIC_DEFAULT_HAIKU_MODEL, ANTHROPIC_DEFAULT_OPUS_MODEL, ANTHROPIC_DEFAULT_SONNET_MODEL]
