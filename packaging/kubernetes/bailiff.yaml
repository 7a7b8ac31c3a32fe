# One Bailiff on each node. docs/operations.md says how to make the Secret that holds the CA.
apiVersion: v1
kind: Namespace
metadata:
  name: bailiff
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bailiff-baseline, namespace: bailiff}
data:
  baseline.yaml: |
    egress:
      deny: [pastebin.com, "*.ngrok.io"]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bailiff-policies, namespace: bailiff}
data:
  builds.yaml: |
    task_id: builds
    identity:
      # Replace this with the SHA-256 of the task's password; no known password has this one.
      token_sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    egress:
      allow:
        - preset: pypi
        - preset: npm
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: bailiff, namespace: bailiff}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: bailiff}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bailiff}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9128"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsUser: 10128
        runAsGroup: 10128
        fsGroup: 10128
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: own-state
          image: bailiff:0.1.0
          command: [chown, "10128:10128", /var/lib/bailiff]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/bailiff}
      containers:
        - name: bailiff
          image: bailiff:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:3128
            - --admin=0.0.0.0:9128
            - --workers=2
            - --state=/var/lib/bailiff
            - --policy=/etc/bailiff/policies
            - --baseline=/etc/bailiff/baseline/baseline.yaml
            - --ca-cert=/etc/bailiff/ca/tls.crt
            - --ca-key=/etc/bailiff/ca/tls.key
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: admin, containerPort: 9128}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/bailiff}
            - {name: policies, mountPath: /etc/bailiff/policies, readOnly: true}
            - {name: baseline, mountPath: /etc/bailiff/baseline, readOnly: true}
            - {name: ca, mountPath: /etc/bailiff/ca, readOnly: true}
      volumes:
        # On the node, so that a new pod does not refill spent budgets or bring back revoked tasks.
        - name: state
          hostPath: {path: /var/lib/bailiff, type: DirectoryOrCreate}
        - name: policies
          configMap: {name: bailiff-policies}
        - name: baseline
          configMap: {name: bailiff-baseline}
        - name: ca
          secret: {secretName: bailiff-ca, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata: {name: bailiff, namespace: bailiff}
spec:
  selector: {app.kubernetes.io/name: bailiff}
  internalTrafficPolicy: Local # a task's budgets and taint live on one node
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: bailiff, namespace: bailiff}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: agents}
      ports: [{port: 3128, protocol: TCP}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9128, protocol: TCP}]
