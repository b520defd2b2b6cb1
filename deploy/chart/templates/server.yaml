{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  skillcell.toml: {{ include "skillcell.config" . | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "skillcell.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "skillcell.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "skillcell.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds 30 }}
      imagePullSecrets: [{{ range .Values.imagePullSecrets }}{name: {{ quote . }}}, {{ end }}]
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "skillcell.labels" . | nindent 14 }}
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: {{ required "set `image` to one that was built from deploy/image/Dockerfile" .Values.image | quote }}
          command: [skillcell, serve, "--listen=0.0.0.0:8750", "--grace={{ .Values.graceSeconds }}"]
          args:
            {{- range concat (list .Release.Name $service (print $service ".svc") (print $service ".svc.cluster.local")) .Values.hosts }}
            - {{ print "--allow-host=" . | quote }}
            {{- end }}
          workingDir: /tmp
          envFrom:
            - secretRef: {name: {{ .Values.secret | quote }}}
          env:
            - {name: XDG_CONFIG_HOME, value: /etc}
            - {name: XDG_STATE_HOME, value: /data/state}
            - {name: XDG_CACHE_HOME, value: /data/cache}
            # Named, so that the pod does not start without them.
            {{- range list "SKILLCELL_DATABASE_URL" "SKILLCELL_STORAGE_URL" "SKILLCELL_SECRET_KEY" }}
            - {name: {{ . }}, valueFrom: {secretKeyRef: {name: {{ $.Values.secret | quote }}, key: {{ . }}}}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8750}
          # Not /healthz: while the database is away, requests wait for it, and runs go on.
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          # The Service stops sending to it first.
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
          resources: {{ toJson .Values.server.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/skillcell}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- range .Values.server.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- include "skillcell.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8750, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "skillcell.labels" . | nindent 6 }}
