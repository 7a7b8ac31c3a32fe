# What every agent's profile shares. A profile's own file has these keys:
#
#   title, package      The agent's name, and its package on npm. The file's name is the program's.
#   keys, key_advice    The variables that may hold its key, of which the first that is set is brokered.
#   resume              The arguments that continue its last conversation.
#   preset, base_url    Its vendor's API.
#   base_url_variable   Names a gateway in place of that API, which is asked for `gateway_paths` alone.
#   policy              Whatever else it has to reach.
#   folder, moved_by    Its folder under HOME; and the variable that moves the user's, with the path from there.
#   logins              Files of that folder that no task may see. The first is the subscription's.
#   login               How that one is used, if no key is set. `tokens` says which of its members hold those of
#                       the answer from `token_url`, `ends` which hold the end of a lifetime in that answer, in
#                       milliseconds, and `renewed` the time of that answer. The task's copy has the tokens and
#                       `keep`. The access token goes to `base_url` and `hosts`; `allow` has the rules it needs.
#   settings            Files of that folder, or of /etc, that the task gets. Each is `text`, followed under a
#                       gateway by `gateway_text`; or else the user's own, with its secrets blanked. For JSON,
#                       `layers` names files to merge, the last winning; `drop` has keys to remove, `keep` the
#                       only ones to leave, and `set` keys to add. With the login, `login_set` adds more.
#                       `server` is added to `text` or `set` for each of the policy's mcp_servers, as ${NAME}.
#   folders             Folders of that folder that the task sees.
#   instructions        What steers later runs in that folder, beside `settings` and `folders`. Each is a glob.
#   arguments           Words of its command line, and what takes their place.
#   variables, passed   Variables that are set, and those of the user's that are passed on.
#   variables_without_locks   More for gVisor, where one run does not see another's locks on files.
#
# `variables`, `text` and `set` may hold ${HOME}, ${BASE_URL}, ${PLACEHOLDER} and ${PLACEHOLDER_TAIL}, its last 20 bytes.

policy: |
  allow:
    - preset: pypi
    - preset: npm
    - preset: crates
    - preset: go
    - preset: maven
    - preset: github

passed: [EDITOR, VISUAL, TERM_PROGRAM]

hide_in_folders: "{{,*/,*/*/}{.env,.env.local,credentials.json,token.json},data,marketplaces/*/.git}"

vendor: |
  allow:
    - preset: ${PRESET}

# The user named the gateway, so it may be on a private network.
gateway: |
  allow:
    - host: "${BASE_URL}${PATH}"
      methods: [GET, HEAD, POST, WEBSOCKET]
      dlp: redact
      service: model-api
      private: [127.0.0.0/8, "::1", 10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

key: |
  credentials:
    - {name: "${KEY}", from: {env: "${KEY}"}, hosts: ["${BASE_URL}"]}

login: |
  credentials:
    - {name: LOGIN_ACCESS_TOKEN, from: {file: ${FILE}, field: "${ACCESS}"}, hosts: ["${BASE_URL}", ${HOSTS}]}
    - {name: LOGIN_REFRESH_TOKEN, from: {file: ${FILE}, field: "${REFRESH}"}, hosts: ["${TOKEN_URL}"], in: [field: refresh_token]}
  allow:
  - {host: "${TOKEN_URL}", methods: [POST]}

# With a token in the user's environment, the task may push to the work folder's `origin`, and read that one
# repository as the user.
push:
  host: github.com
  keys: [GH_TOKEN, GITHUB_TOKEN]
  policy: |
    allow:
      - host: github.com:443
        methods: [POST]
        paths: ["/${REPOSITORY}/git-receive-pack", "/${REPOSITORY}.git/git-receive-pack"]
    credentials:
      - name: ${KEY}
        from: {env: "${KEY}"}
        hosts:
          - {host: github.com, paths: ["/${REPOSITORY}/**", "/${REPOSITORY}.git/**"]}
          - {host: api.github.com, paths: ["/repos/${REPOSITORY}/**"]}
