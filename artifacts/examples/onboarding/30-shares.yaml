# Development's part of the budget. The leads may change it, and the developers may not.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: dev, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "2"}}
spec:
  target: payments-dev
  hard: {pods: "20", requests.cpu: "4"}
