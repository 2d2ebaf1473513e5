# With Helm 4, helm install --wait and helm upgrade --wait return when this gate passes.
# The gate also covers Deployments of other releases, such as a database in a subnamespace.
apiVersion: tenancy.copse.dev/v1alpha1
kind: ReadinessCheck
metadata:
  name: {{ .Release.Name }}
spec:
  mode: Once
  # Without this line, the gate would still be Ready from the last release.
  revision: {{ .Release.Revision | quote }}
  targets:
  - apiGroup: apps
    resources: [deployments]
    objectSelectors:
    - matchLabels: {app.kubernetes.io/part-of: shop}
