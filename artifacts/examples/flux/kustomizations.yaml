# Onboards the team of ../onboarding with Flux. Change the paths to those in your repository; see docs/admin/gitops.md.
#
# There are two steps. Flux dry-runs the objects of a Kustomization before it writes them, which fails in
# a subnamespace that does not exist yet. Flux also writes RoleBindings before policies and quotas.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: payments-team, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./artifacts/examples/flux/team
  interval: 10m
  retryInterval: 1m
  timeout: 2m
  wait: true                # Ready once the policy has reached the team, and the quotas are enforced
  prune: true
  deletionPolicy: Orphan    # deleting or renaming this object keeps the policy, the budget and the subnamespaces
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: payments-access, namespace: flux-system}
spec:
  dependsOn: [{name: payments-team}]
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./artifacts/examples/flux/access
  interval: 10m
  retryInterval: 1m
  prune: true
