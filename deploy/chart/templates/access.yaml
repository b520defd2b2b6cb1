apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson .Values.server.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ include "skillcell.sandboxes" . }}
rules:
  # `patch` claims a pod of the warm pool.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, patch]}
  # A WebSocket starts with GET, and newer API servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  # To say why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: {{ include "skillcell.sandboxes" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
