# A namespace whose pods reach Bailiff and nothing else. That shuts out DNS too, which would carry data out:
# agents are given the Service's address, and Bailiff resolves names for them.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    pod-security.kubernetes.io/enforce: restricted # a pod on the host's network would escape the policy
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-bailiff, namespace: agents}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: bailiff}
          podSelector:
            matchLabels: {app.kubernetes.io/name: bailiff}
      ports: [{port: 3128, protocol: TCP}]
