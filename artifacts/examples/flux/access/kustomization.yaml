# The second step: the RoleBindings, and the objects inside subnamespaces.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../onboarding/40-access.yaml
- ../../onboarding/50-release.yaml
