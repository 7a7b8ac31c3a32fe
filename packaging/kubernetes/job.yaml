# One short task, on the node whose Bailiff it was added to. docs/operations.md fills in the variables.
apiVersion: batch/v1
kind: Job
metadata: {name: review, namespace: agents}
spec:
  backoffLimit: 0
  template:
    spec:
      nodeName: ${NODE}
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: docker.io/library/python:3.13-slim
          command: [pip, download, --dest, /tmp, requests]
          envFrom:
            - secretRef: {name: review-proxy}
          env:
            - {name: SSL_CERT_FILE, value: /trust/ca.pem}
            - {name: PIP_CERT, value: /trust/ca.pem}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /trust, readOnly: true}
      volumes:
        - name: trust
          configMap: {name: bailiff-trust}
