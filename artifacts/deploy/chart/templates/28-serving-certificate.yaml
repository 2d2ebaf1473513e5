{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
{{ include "copse.authority" (dict "name" "copse-serving-ca" "namespace" .Release.Namespace) }}
---
{{- end }}
# The CA outlasts the certificates that it signs, so a renewal does not change the APIService's CA bundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: copse-serving, namespace: {{ quote .Release.Namespace }}}
spec:
  dnsNames: [copse.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  secretName: {{ include "copse.servingSecret" . }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" "copse-serving-ca") | toJson }}
{{- end }}
