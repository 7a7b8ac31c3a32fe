image:
  repository: bailiff
  tag: "" # the chart's appVersion
  pullSecrets: []

# A kubernetes.io/tls Secret in the release's namespace. A new CA there takes effect with no restart.
caSecret: bailiff-ca

# Policies by their task id.
#   review:
#     identity: {service_account: agents/reviewer}
#     egress: {allow: [preset: pypi]}
# Give each credential a `placeholder`, and set the job's variable to that same text.
#     credentials:
#       - {name: API_KEY, placeholder: review-api-key, from: {file: /run/bailiff/secrets/api/key}, hosts: [api.example]}
policies: {}

# The policy that applies to every task.
baseline:
  egress:
    deny: [pastebin.com, "*.ngrok.io"]

agents:
  namespaces: [agents] # their pods reach Bailiff and nothing else
  createNamespaces: true # if false, enforce the `restricted` Pod Security level in them yourself
  audience: bailiff # of their tokens
monitoringNamespace: monitoring # may read the metrics

# false: one proxy, which holds each task's budgets and taint for the whole cluster.
# true: one on each node, with its own budgets and taint, and its files on the node.
perNode: false
storage: {size: 5Gi, className: ""}

proxy:
  workers: 2
  extraArgs: []
  envFrom: [] # for credentials that come from `env`
  # Names of Secrets and ConfigMaps, for the files that policies and extraArgs name: credentials, private keys,
  # approvers' keys, a private CA. A changed credential takes effect with no restart.
  secrets: [] # each at /run/bailiff/secrets/NAME/KEY
  configMaps: [] # each at /run/bailiff/configmaps/NAME/KEY
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

# If the collector is down for longer than these files last, the oldest events are lost.
log: {rotateMiB: 256, keep: 9}

export:
  format: ecs
  to: "" # a collector's URL; with none, events are the container's output
  tokenSecret: "" # a Secret whose key `token` is the collector's
  caConfigMap: "" # a ConfigMap whose key `ca.pem` is the collector's private CA
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}

nodeSelector: {}
tolerations: []
