{{- $namespace := include "skillcell.sandboxes" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxes.namespace must differ from the server's, since the server may make any pod there" }}
{{- end }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
---
# A second wall. Scripts have no network even where nothing enforces this.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ $namespace }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
