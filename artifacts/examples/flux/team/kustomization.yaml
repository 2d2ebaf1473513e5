# The first step: the namespaces, the policy and the quotas.
# To see its objects: kubectl kustomize --load-restrictor=LoadRestrictionsNone artifacts/examples/flux/team
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../onboarding/10-team.yaml
- ../../onboarding/20-environments.yaml
- ../../onboarding/30-shares.yaml
