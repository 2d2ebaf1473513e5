---
# Rendered from chart/templates/40-apiservice.yaml by make update.
# Copse fills in spec.caBundle. Deleting this object is the emergency exit:
# it also deletes Copse's webhooks and admission policies. Namespaces and copies stay.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.tenancy.copse.dev
spec:
  group: tenancy.copse.dev
  version: v1alpha1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {name: copse, namespace: "copse-system", port: 443}
