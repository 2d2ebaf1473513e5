{{- /* Values that are wrong only together, which a schema cannot explain. This renders nothing. */}}
{{- $etcd := .Values.etcd }}
{{- range $name, $value := dict "port" .Values.port "flowControl" .Values.flowControl "networkPolicy" .Values.networkPolicy "metrics.dashboard" .Values.metrics.dashboard }}
  {{- if not $value }}
    {{- fail (printf "%s has no value: do not set it to null, and upgrade with --reset-then-reuse-values, since --reuse-values drops this chart's new defaults" $name) }}
  {{- end }}
{{- end }}
{{- if and (eq $etcd.mode "embedded") (gt (int .Values.replicas) 1) }}
  {{- fail (printf "replicas is %d, but the embedded etcd supports only one replica: set etcd.mode to bundled or external, as values-ha.yaml does" (int .Values.replicas)) }}
{{- end }}
{{- if eq $etcd.mode "external" }}
  {{- if not $etcd.external.endpoints }}
    {{- fail "etcd.mode is external: set etcd.external.endpoints to your etcd's client URLs" }}
  {{- end }}
  {{- if not $etcd.external.clientSecret }}
    {{- fail "etcd.mode is external: set etcd.external.clientSecret to a Secret with ca.crt, tls.crt and tls.key" }}
  {{- end }}
{{- else if or $etcd.external.endpoints $etcd.external.clientSecret }}
  {{- fail (printf "etcd.external is set, but etcd.mode is %s: set etcd.mode to external, or leave etcd.external out" $etcd.mode) }}
{{- end }}
{{- if and .Values.certManager.issuerRef (not .Values.certManager.enabled) }}
  {{- fail "certManager.issuerRef has no effect by itself: set certManager.enabled to true, or remove certManager.issuerRef" }}
{{- end }}
{{- if and .Values.hostNetwork (has (int .Values.port) (list 10248 10249 10250 10256)) }}
  {{- fail (printf "hostNetwork is set, and the kubelet or kube-proxy already uses port %d on every node: set port to a free one, such as 9443" (int .Values.port)) }}
{{- end }}
{{- with .Values.networkPolicy }}
  {{- if and (or .apiServers .scrapers) (not .enabled) }}
    {{- fail "networkPolicy.apiServers and networkPolicy.scrapers have no effect by themselves: set networkPolicy.enabled to true, or remove them" }}
  {{- end }}
  {{- $isShutOut := or .apiServers (eq $etcd.mode "bundled") }}
  {{- if and .enabled $.Values.metrics.serviceMonitor.enabled $isShutOut (not .scrapers) }}
    {{- fail "metrics.serviceMonitor is enabled, but networkPolicy would block your Prometheus: name it in networkPolicy.scrapers" }}
  {{- end }}
{{- end }}
{{- $cures := dict
  "--namespace" "use Helm's --namespace"
  "--inventory" "set inventory.kind"
  "--inventory-namespace" "set inventory.namespace"
  "--inventory-kubeconfig" "set inventory.kubeconfigSecret"
  "--etcd-servers" "set etcd.mode and etcd.external"
  "--etcd-cafile" "set etcd.external.clientSecret"
  "--etcd-certfile" "set etcd.external.clientSecret"
  "--etcd-keyfile" "set etcd.external.clientSecret"
  "--data-dir" "leave it out, so that the data stays on the volume"
  "--secure-port" "set port"
}}
{{- range .Values.extraArgs }}
  {{- $flag := splitList "=" . | first }}
  {{- with get $cures $flag }}
    {{- fail (printf "extraArgs has %s, which the chart sets itself: %s" $flag .) }}
  {{- end }}
{{- end }}
