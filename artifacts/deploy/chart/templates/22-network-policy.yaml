{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $copse := printf "{podSelector: {%s}}" (include "copse.selector" "copse") }}
{{- $members := printf "{podSelector: {%s}}" (include "copse.selector" "copse-etcd") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: copse, namespace: {{ quote .Release.Namespace }}}
spec:
  podSelector:
    {{ include "copse.selector" "copse" }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{protocol: TCP, port: {{ int .Values.port }}}]
    {{- if $policy.apiServers }}
    from: {{ concat $policy.apiServers ($policy.scrapers | default list) | toJson }}
    {{- end }}
  # Besides kube-apiserver and etcd, Copse calls each of the cluster's admission webhooks that matches its kinds.
  egress: [{}]
{{- if eq .Values.etcd.mode "bundled" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: copse-etcd, namespace: {{ quote .Release.Namespace }}}
spec:
  podSelector:
    {{ include "copse.selector" "copse-etcd" }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{protocol: TCP, port: 2379}]
    {{- /* No selector matches a pod on the node's network. etcd still requires a client certificate. */}}
    {{- if not .Values.hostNetwork }}
    from: [{{ $copse }}, {{ $members }}]
    {{- end }}
  - ports: [{protocol: TCP, port: 2380}]
    from: [{{ $members }}]
  {{- with $policy.scrapers }}
  - ports: [{protocol: TCP, port: 2381}]
    from: {{ toJson . }}
  {{- end }}
  egress:
  - to: [{{ $members }}]
  # OpenShift's DNS pods listen on 5353.
  - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}, {protocol: UDP, port: 5353}, {protocol: TCP, port: 5353}]
{{- end }}
{{- end }}
