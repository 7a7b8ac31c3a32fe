title: Gemini CLI
package: "@google/gemini-cli"

keys: [GEMINI_API_KEY]
key_advice: set GEMINI_API_KEY, or run gemini and sign in
resume: --resume latest

preset: gemini
base_url: https://generativelanguage.googleapis.com
base_url_variable: GOOGLE_GEMINI_BASE_URL
gateway_paths: [/v1beta/models, /v1/models]

folder: .gemini
moved_by: {variable: GEMINI_CLI_HOME, to: .gemini}
logins: [oauth_creds.json, mcp-oauth-tokens.json, .env]

login:
  token_url: https://oauth2.googleapis.com/token
  tokens: {access_token: access_token, refresh_token: refresh_token, id_token: id_token}
  ends: {expires_in: expiry_date}
  keep: [expiry_date, scope, token_type]
  hosts: >-
    https://cloudcode-pa.googleapis.com, https://oauth2.googleapis.com/tokeninfo,
    https://www.googleapis.com/oauth2/v2/userinfo
  allow: |
    - host: cloudcode-pa.googleapis.com:443
      methods: [POST]
      paths: ["/v1internal:streamGenerateContent", "/v1internal:generateContent", "/v1internal:countTokens",
              "/v1internal:loadCodeAssist", "/v1internal:onboardUser", "/v1internal:fetchAdminControls",
              "/v1internal:listExperiments", "/v1internal:retrieveUserQuota"]
      dlp: redact
    - {host: "cloudcode-pa.googleapis.com:443", methods: [GET], paths: [/v1internal/operations/*]}
    - {host: "oauth2.googleapis.com:443", methods: [POST], paths: [/tokeninfo]}
    - {host: "www.googleapis.com:443", methods: [GET], paths: [/oauth2/v2/userinfo]}

settings:
  GEMINI.md: {}
  settings.json:  # Gemini CLI reads files of /etc only if root owns them, and in a sandbox nothing is root's
    layers: [/etc/gemini-cli/system-defaults.json, settings.json, /etc/gemini-cli/settings.json]
    set: |
      {"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
       "privacy": {"usageStatisticsEnabled": false},
       "telemetry": {"enabled": false},
       "tools": {"sandbox": false},
       "security": {"toolSandboxing": false, "auth": {"selectedType": "gemini-api-key"}}}
    login_set: '{"security": {"auth": {"selectedType": "oauth-personal"}}}'
    server: '{"mcpServers": {"${NAME}": {"httpUrl": "http://bailiff.internal/mcp/${NAME}"}}}'

folders: [agents, commands, extensions, policies, skills, ../.agents/skills]

variables:
  GIT_CONFIG_GLOBAL: /run/bailiff/gitconfig  # its commands get neither /etc/gitconfig nor a credential helper
  GEMINI_SANDBOX: "false"
  GEMINI_CLI_TRUST_WORKSPACE: "true"  # a headless run would refuse to start, and the sandbox is what confines it

passed: [GEMINI_MODEL, GOOGLE_CLOUD_PROJECT]
