# A pipeline waits for the team's workloads with: kubectl copse wait release -n payments-prod
apiVersion: tenancy.copse.dev/v1alpha1
kind: ReadinessCheck
metadata: {name: release, namespace: payments-prod, annotations: {argocd.argoproj.io/sync-wave: "2"}}
spec:
  targets:
  - {apiGroup: apps, resources: [deployments, statefulsets], minCount: 0}
