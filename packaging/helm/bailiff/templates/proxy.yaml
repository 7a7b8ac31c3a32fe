apiVersion: v1
kind: ServiceAccount
metadata: {name: bailiff}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "StatefulSet" .Values.perNode }}
metadata: {name: bailiff}
spec:
  selector:
    matchLabels: {{ include "bailiff.labels" . }}
  {{- if not .Values.perNode }}
  replicas: 1 # a second would let each budget be spent twice
  serviceName: bailiff
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
  {{- end }}
  {{- /* Each container sees only its own folders, so the exporter never sees the keys. */}}
  {{- $mounts := dict }}
  {{- range $name, $path := dict "state" "/var/lib/bailiff" "log" "/var/log/bailiff" "cursor" "/var/lib/bailiff-export" }}
  {{- $where := ternary (dict "name" $name) (dict "name" "data" "subPath" $name) $.Values.perNode }}
  {{- $_ := set $mounts $name (set $where "mountPath" $path) }}
  {{- end }}
  template:
    metadata:
      labels: {{ include "bailiff.labels" . }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9128"
        checksum/scripts: {{ (.Files.Glob "scripts/{serve,keys}.sh").AsConfig | sha256sum | quote }}
    spec:
      serviceAccountName: bailiff
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsUser: 10128
        runAsGroup: 10128
        fsGroup: 10128
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: own-folders
          image: {{ include "bailiff.image" . }}
          command: [chown, "10128:10128", /var/lib/bailiff, /var/log/bailiff, /var/lib/bailiff-export]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts: {{ list $mounts.state $mounts.log $mounts.cursor | toJson }}
        # Sidecars: they start before the proxy and stop after it, so its last events are sent too.
        - name: keys
          image: {{ include "bailiff.image" . }}
          restartPolicy: Always
          command: [sh, /etc/bailiff/scripts/keys.sh]
          startupProbe:
            exec: {command: [test, -s, /run/bailiff/keys/jwks.json]}
            periodSeconds: 1
            failureThreshold: 120
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext: {{ include "bailiff.confined" . }}
          volumeMounts:
            - {name: scripts, mountPath: /etc/bailiff/scripts, readOnly: true}
            - {name: account, mountPath: /run/bailiff/account, readOnly: true}
            - {name: keys, mountPath: /run/bailiff/keys}
        - name: export
          image: {{ include "bailiff.image" . }}
          restartPolicy: Always
          command: [bailiff, audit, export]
          args:
            - --follow
            - --cursor=/var/lib/bailiff-export/cursor
            - {{ printf "--format=%s" .Values.export.format | quote }}
            {{- with .Values.export.to }}
            - {{ printf "--to=%s" . | quote }}
            {{- end }}
            {{- if .Values.export.tokenSecret }}
            - --token-file=/etc/bailiff/collector-token/token
            {{- end }}
            {{- if .Values.export.caConfigMap }}
            - --upstream-ca=/etc/bailiff/collector-ca/ca.pem
            {{- end }}
            {{- range .Values.export.extraArgs }}
            - {{ quote . }}
            {{- end }}
            - /var/log/bailiff/audit.log
          resources: {{ toJson .Values.export.resources }}
          securityContext: {{ include "bailiff.confined" . }}
          volumeMounts:
            - {{ merge (dict "readOnly" true) $mounts.log | toJson }}
            - {{ toJson $mounts.cursor }}
            {{- if .Values.export.tokenSecret }}
            - {name: collector-token, mountPath: /etc/bailiff/collector-token, readOnly: true}
            {{- end }}
            {{- if .Values.export.caConfigMap }}
            - {name: collector-ca, mountPath: /etc/bailiff/collector-ca, readOnly: true}
            {{- end }}
      containers:
        - name: bailiff
          image: {{ include "bailiff.image" . }}
          command: [sh, /etc/bailiff/scripts/serve.sh]
          args:
            - --listen=0.0.0.0:3128
            - --admin=0.0.0.0:9128
            - --workers={{ int .Values.proxy.workers }}
            - --state=/var/lib/bailiff
            - --policy=/etc/bailiff/policies
            - --baseline=/etc/bailiff/baseline/baseline.yaml
            - --ca-cert=/etc/bailiff/ca/tls.crt
            - --ca-key=/etc/bailiff/ca/tls.key
            - --service-account-keys=/run/bailiff/keys/jwks.json
            - {{ printf "--service-account-audience=%s" .Values.agents.audience | quote }}
            {{- range .Values.proxy.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: LOG_ROTATE_MIB, value: {{ int .Values.log.rotateMiB | quote }}}
            - {name: LOG_KEEP, value: {{ int .Values.log.keep | quote }}}
          envFrom: {{ toJson .Values.proxy.envFrom }}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: admin, containerPort: 9128}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{ toJson .Values.proxy.resources }}
          securityContext: {{ include "bailiff.confined" . }}
          volumeMounts:
            - {{ toJson $mounts.state }}
            - {{ toJson $mounts.log }}
            - {name: scripts, mountPath: /etc/bailiff/scripts, readOnly: true}
            - {name: policies, mountPath: /etc/bailiff/policies, readOnly: true}
            - {name: baseline, mountPath: /etc/bailiff/baseline, readOnly: true}
            - {name: ca, mountPath: /etc/bailiff/ca, readOnly: true}
            - {name: keys, mountPath: /run/bailiff/keys, readOnly: true}
            {{- range $i, $name := .Values.proxy.secrets }}
            - {name: secret-{{ $i }}, mountPath: {{ printf "/run/bailiff/secrets/%s" $name | quote }}, readOnly: true}
            {{- end }}
            {{- range $i, $name := .Values.proxy.configMaps }}
            - {name: configmap-{{ $i }}, mountPath: {{ printf "/run/bailiff/configmaps/%s" $name | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.perNode }}
        {{- range $name, $mount := $mounts }}
        - name: {{ $name }}
          hostPath: {path: {{ $mount.mountPath }}, type: DirectoryOrCreate}
        {{- end }}
        {{- end }}
        - name: scripts
          configMap: {name: bailiff-scripts}
        - name: policies
          configMap: {name: bailiff-policies}
        - name: baseline
          configMap: {name: bailiff-baseline}
        - name: ca
          secret: {secretName: {{ quote .Values.caSecret }}, defaultMode: 0440}
        - name: keys
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        {{- range $i, $name := .Values.proxy.secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $name }}, defaultMode: 0440}
        {{- end }}
        {{- range $i, $name := .Values.proxy.configMaps }}
        - name: configmap-{{ $i }}
          configMap: {name: {{ quote $name }}}
        {{- end }}
        {{- with .Values.export.tokenSecret }}
        - name: collector-token
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.export.caConfigMap }}
        - name: collector-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
