{{- $isEmbedded := eq .Values.etcd.mode "embedded" }}
{{- $selector := include "copse.selector" "copse" }}
{{- $endpoints := .Values.etcd.external.endpoints | default list }}
{{- $clientSecret := .Values.etcd.external.clientSecret }}
{{- if eq .Values.etcd.mode "bundled" }}
  {{- $clientSecret = "copse-etcd-client" }}
  {{- range include "copse.etcdHosts" . | splitList " " }}
    {{- $endpoints = append $endpoints (printf "https://%s:2379" .) }}
  {{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: copse
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: copse}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $isEmbedded }}
  # The embedded etcd allows one pod at a time.
  strategy: {type: Recreate}
  {{- else }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # Only one pod on each node can use the port, so there may be no node for an extra pod.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  {{- end }}
  selector:
    {{ $selector }}
  template:
    metadata:
      {{- include "copse.podMetadata" (dict "root" . "name" "copse") | nindent 6 }}
    spec:
      serviceAccountName: copse
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- /* Each revision is spread by itself, or the old pods would decide where the new ones go. */}}
      {{- $spread := dict "labelSelector" (fromYaml $selector) "matchLabelKeys" (list "pod-template-hash") }}
      {{- include "copse.podSpec" (dict "root" . "spread" $spread) | nindent 6 }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
      - name: apiserver
        {{- with .Values.image }}
        image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
        imagePullPolicy: {{ .pullPolicy }}
        {{- end }}
        args:
        - --namespace={{ .Release.Namespace }}
        - --inventory={{ .Values.inventory.kind }}
        - --inventory-namespace={{ include "copse.inventoryNamespace" . }}
        {{- if .Values.inventory.kubeconfigSecret }}
        - --inventory-kubeconfig=/etc/copse/inventory/kubeconfig
        {{- end }}
        - --secure-port={{ int .Values.port }}
        - --logging-format=json
        {{- /* With the embedded etcd a delay would only lengthen the outage, because the next pod waits for the volume. */}}
        {{- if not $isEmbedded }}
        - --shutdown-delay-duration=5s
        {{- end }}
        {{- range $name, $value := .Values.caps }}
        - --max-{{ kebabcase $name }}={{ kindIs "string" $value | ternary $value (int64 $value) }}
        {{- end }}
        {{- if $isEmbedded }}
        - --data-dir=/var/lib/copse
        {{- else }}
        - --etcd-servers={{ join "," $endpoints }}
        - --etcd-cafile=/etc/copse/etcd/ca.crt
        - --etcd-certfile=/etc/copse/etcd/tls.crt
        - --etcd-keyfile=/etc/copse/etcd/tls.key
        {{- end }}
        {{- if eq .Values.etcd.mode "bundled" }}
        - --defragment-etcd
        {{- end }}
        {{- if .Values.certManager.enabled }}
        - --tls-cert-file=/etc/copse/serving/tls.crt
        - --tls-private-key-file=/etc/copse/serving/tls.key
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with .Values.extraEnv }}
        env:
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports: [{name: https, containerPort: {{ int .Values.port }}}]
        # /livez does not depend on etcd.
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          {{- if $isEmbedded }}
          # The embedded etcd may take minutes to replay its log before Copse listens.
          # A startup probe would allow for that too, but would keep every new pod unready for a second longer.
          initialDelaySeconds: 600
          {{- end }}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /readyz}
          periodSeconds: 1
          timeoutSeconds: 5
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        {{- include "copse.containerSecurity" . | nindent 8 }}
        volumeMounts:
        {{- if $isEmbedded }}
        - {name: data, mountPath: /var/lib/copse}
        {{- else }}
        - {name: etcd-tls, mountPath: /etc/copse/etcd, readOnly: true}
        {{- end }}
        {{- if .Values.certManager.enabled }}
        - {name: serving-tls, mountPath: /etc/copse/serving, readOnly: true}
        {{- end }}
        {{- if .Values.inventory.kubeconfigSecret }}
        - {name: inventory, mountPath: /etc/copse/inventory, readOnly: true}
        {{- end }}
        - {name: tmp, mountPath: /tmp}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      {{- if $isEmbedded }}
      - {name: data, persistentVolumeClaim: {claimName: copse-data}}
      {{- else }}
      - {name: etcd-tls, secret: {secretName: {{ quote $clientSecret }}}}
      {{- end }}
      {{- if .Values.certManager.enabled }}
      - {name: serving-tls, secret: {secretName: {{ include "copse.servingSecret" . }}}}
      {{- end }}
      {{- with .Values.inventory.kubeconfigSecret }}
      - {name: inventory, secret: {secretName: {{ quote . }}}}
      {{- end }}
      - {name: tmp, emptyDir: {}}
      {{- with .Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: copse
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: copse}
spec:
  selector: {app.kubernetes.io/name: copse}
  ports: [{name: https, port: 443, targetPort: https}]
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: copse, namespace: {{ quote .Release.Namespace }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    {{ $selector }}
{{- end }}
