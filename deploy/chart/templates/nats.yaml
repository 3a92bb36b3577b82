{{- define "keelstone.natsConfig" -}}
port: 4222
http_port: 8222
tls {
  cert_file: "/etc/nats/tls.crt"
  key_file: "/etc/nats/tls.key"
  # After a restart every agent shakes hands at once.
  timeout: 10
}
include "auth.conf"
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: keelstone
  port: 6222
  # The certificate has the servers' names, not their addresses.
  no_advertise: true
  routes: {{ include "keelstone.natsServers" (list . "nats" 6222) | splitList "," | toJson }}
  tls {
    cert_file: "/etc/nats/tls.crt"
    key_file: "/etc/nats/tls.key"
    ca_file: "/etc/nats/ca.crt"
  }
}
{{- end }}
{{- end }}

{{- $nats := .Values.nats -}}
{{- if not $nats.enabled }}
{{- if not $nats.external.urls }}{{ fail "nats.enabled is false, so name your own servers in nats.external.urls" }}{{ end }}
{{- else if or $nats.external.urls $nats.external.caConfigMap }}
{{- fail "nats.external is for your own servers, so set nats.enabled=false" }}
{{- else -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "keelstone.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    {{- include "keelstone.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "keelstone.metadata" (list . "nats") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "keelstone.labels" "nats" | nindent 4 }}
  ports:
    - {name: clients, port: 4222}
    - {name: routes, port: 6222}
---
# A StatefulSet only for its pods' fixed names: the bus stores nothing.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "keelstone.metadata" (list . "nats") | nindent 2 }}
spec:
  serviceName: keelstone-nats
  replicas: {{ $nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "keelstone.labels" "nats" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "keelstone.labels" "nats" | nindent 8 }}
      annotations: {{ merge (dict "keelstone.io/config" (include "keelstone.natsConfig" . | sha256sum)) $nats.podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $nats.stopDelaySeconds 10 }}
      {{- include "keelstone.podSettings" (list . $nats) | nindent 6 }}
      {{- include "keelstone.placement" (list . "nats" $nats.replicas) | nindent 6 }}
      {{- include "keelstone.unprivilegedPod" . | nindent 6 }}
      containers:
        - name: nats
          image: {{ printf "%s:%s" $nats.image.repository $nats.image.tag | quote }}
          imagePullPolicy: {{ $nats.image.pullPolicy }}
          args: [--config, /etc/nats/nats.conf, --name, $(POD_NAME)]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: clients, containerPort: 4222}
            - {name: routes, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          {{- if and (gt (int $nats.replicas) 1) $nats.stopDelaySeconds }}
          # The other server may just have been replaced, and DNS may still give its old address.
          lifecycle: {preStop: {sleep: {seconds: {{ int $nats.stopDelaySeconds }} }}}
          {{- end }}
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            initialDelaySeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "keelstone.unprivilegedContainer" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
      volumes:
        # The controller makes the Secret, and the pod waits for it.
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: keelstone-nats}
              - secret: {name: keelstone-nats}
{{- if $nats.networkPolicy }}
---
# The monitoring port asks for no credentials, so it is left to kubelet's probes, which no policy blocks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "keelstone.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "keelstone.labels" "nats" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Agents come from their nodes' addresses, which no selector matches.
    - ports: [{port: 4222}]
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels:
              {{- include "keelstone.labels" "nats" | nindent 14 }}
{{- end }}
{{- end }}
