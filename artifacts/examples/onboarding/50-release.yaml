# A pipeline waits for the team's workloads with: kubectl copse wait release -n payments-prod
# minCount is 0 so that onboarding can finish before the first workload exists. Until you raise it, an empty namespace is Ready.
apiVersion: tenancy.copse.dev/v1alpha1
kind: ReadinessCheck
metadata: {name: release, namespace: payments-prod, annotations: {argocd.argoproj.io/sync-wave: "2"}}
spec:
  targets:
  - {apiGroup: apps, resources: [deployments, statefulsets], minCount: 0}
