#!/usr/bin/env bash
# Applies artifacts/examples to the local cluster and shows the plugin and the views. make demo runs it.
set -euo pipefail
cd "$(dirname "$0")/.."
source .local/env

section() { printf '\n== %s\n\n' "$*"; }
show() { echo "\$ $*" && "$@"; }
await() { kubectl wait --timeout=60s "$@" >/dev/null; }

# refused USER FILE WORDS shows a create that a quota must refuse in those words.
refused() {
  local answer
  echo "\$ kubectl --as $1 create -f $2"
  if answer=$(kubectl --as "$1" create -f "$2" 2>&1) || [[ $answer != *"$3"* ]]; then
    echo "$answer"
    echo "The quota should have refused that pod. Copse's log is in .local/logs." >&2
    exit 1
  fi
  echo "$answer"
}

section "A company with two teams"
profiles=crd/clusterprofiles.multicluster.x-k8s.io
kubectl get "$profiles" >/dev/null 2>&1 || kubectl apply -f artifacts/examples/clusters/crd.yaml >/dev/null
await "$profiles" --for=condition=Established
kubectl apply -f artifacts/examples/clusters/profiles.yaml >/dev/null
show kubectl apply -f artifacts/examples
for namespace in acme team-a team-b shop reports; do
  await "ehc/$namespace" -n "$namespace" --for=condition=Ready
done
await bindingresolution/eu -n team-a --for=condition=Ready
await deployment/web -n shop --for=jsonpath='{.status.replicas}'=2
await deployment/dashboard -n reports --for=jsonpath='{.status.replicas}'=1
await quotausage/budget -n acme --for=jsonpath='{.status.used.pods}'
await quotausage/budget -n acme --for=jsonpath='{.status.reserved.pods}'=0

section "What applies in each namespace?"
show kubectl copse tree
show kubectl copse why networkpolicy/only-from-acme -n shop

section "How much of the budget is left?"
show kubectl get quotausages -A
show kubectl copse quota -n reports --as bob

section "Is it all up? (No pod runs here: the cluster has no nodes.)"
show kubectl get readinessstatuses -A -o wide

section "Which objects go to which clusters?"
show kubectl get bindingresolutions -A

section "alice, an admin of team-a, asks for 8 cpu in shop. The budget is two levels up."
refused alice artifacts/examples/refused/pod.yaml "exceeded quota"

section "bob asks for 2 cpu in reports. That much is unused, but some of it is guaranteed to shop."
refused bob artifacts/examples/refused/borrower.yaml "set aside for guarantees"

section "alice makes a namespace of her own, and uses it at once"
show kubectl --as alice apply -f artifacts/examples/self-service/subnamespace.yaml
show kubectl --as alice get networkpolicies -n checkout
show kubectl copse tree --as alice

section "Go on from here"
cat <<'TEXT'
  source .local/env                     # kubectl, as the admin of this cluster
  kubectl copse --help                  # the plugin
  kubectl get copse -A                  # everything of Copse's
  kubectl get ehc shop -n shop -o yaml  # what shop inherits, and from where
  kubectl explain treequota.spec
  make down                             # stop and remove the cluster

docs/tutorial.md builds a tree of your own on this cluster, step by step.
TEXT
