# Apply cluster-decisions.yaml first, and change repoURL to your own repository.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: shop, namespace: argocd}
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
  - clusterDecisionResource:
      configMapRef: copse-decisions
      name: eu
      requeueAfterSeconds: 30
  template:
    metadata:
      name: "shop-{{.clusterName}}"
    spec:
      project: default
      source: {repoURL: "https://git.example.com/acme/shop.git", targetRevision: HEAD, path: deploy}
      destination: {server: "{{.server}}", namespace: shop}
