{{- if eq .Values.etcd.mode "bundled" }}
{{- $namespace := .Release.Namespace }}
{{- /* localhost is for etcdctl through a forwarded port. */}}
{{- $hosts := append (include "copse.etcdHosts" . | splitList " ") "localhost" }}
{{- if eq .Values.etcd.bundled.certificates "helm" }}
{{- $member := (lookup "v1" "Secret" $namespace "copse-etcd-member").data }}
{{- $client := (lookup "v1" "Secret" $namespace "copse-etcd-client").data }}
{{- if not (or $member $client) }}
  {{- /* The CA's key is thrown away, so nothing else can ever be signed. */}}
  {{- $ca := genCA "copse-etcd-ca" 3650 }}
  {{- $pair := genSignedCert "copse-etcd-member" (list "127.0.0.1") $hosts 3650 $ca }}
  {{- $member = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
  {{- $pair = genSignedCert "copse-etcd-client" nil nil 3650 $ca }}
  {{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- else if not (and $member $client) }}
  {{- fail "only one of the Secrets copse-etcd-member and copse-etcd-client exists: restore the other, or delete this one to get a new pair, and then delete the pods of Copse and its etcd" }}
{{- end }}
{{- range $name, $data := dict "copse-etcd-member" $member "copse-etcd-client" $client }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, namespace: {{ quote $namespace }}}
type: kubernetes.io/tls
# helm template cannot read the cluster, so it generates new keys. Those must not replace the keys that the members use.
immutable: true
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- else if eq .Values.etcd.bundled.certificates "certManager" }}
{{- /* This is never the user's issuer, because any certificate from this CA can rewrite the ledger. */}}
{{ include "copse.authority" (dict "name" "copse-etcd-ca" "namespace" $namespace) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: copse-etcd-member, namespace: {{ quote $namespace }}}
spec:
  commonName: copse-etcd-member
  dnsNames: {{ toJson $hosts }}
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth, client auth]
  secretName: copse-etcd-member
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: copse-etcd-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: copse-etcd-client, namespace: {{ quote $namespace }}}
spec:
  commonName: copse-etcd-client
  usages: [digital signature, client auth]
  secretName: copse-etcd-client
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: copse-etcd-ca}
{{- end }}
{{- end }}
