# Creating a Subnamespace returns only when its namespace can be used, so a later file can create objects there.
apiVersion: tenancy.copse.dev/v1alpha1
kind: Subnamespace
metadata: {name: payments-dev, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "1"}}
---
apiVersion: tenancy.copse.dev/v1alpha1
kind: Subnamespace
metadata: {name: payments-prod, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "1"}}
spec:
  deletionPolicy: Retain                # pruning this object keeps the namespace
