package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/server/webhook"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// direct reaches a replica as the same user, past kube-apiserver.
func (a *actor) direct(t *testing.T, replica int) *actor {
	t.Helper()
	config := succeeds(a.cluster.Direct(t.Context(), replica))(t)
	config.Impersonate = a.config.Impersonate
	return newActor(a.cluster, config)
}

func (a *actor) anonymous() *actor { return newActor(a.cluster, rest.AnonymousClientConfig(a.config)) }

func TestUserWithoutRBACIsForbiddenEveryKind(t *testing.T) {
	t.Parallel()
	root, nobody := admin.root(t), admin.as("nobody")
	served := succeeds(admin.kube.Discovery().ServerResourcesForGroupVersion(v1alpha1.SchemeGroupVersion.String()))(t)
	for _, caller := range []*actor{nobody, nobody.direct(t, 0), admin.direct(t, 0).anonymous()} {
		for _, resource := range served.APIResources {
			path := groupPath
			if resource.Namespaced {
				path += "/namespaces/" + root
			}
			name, subresource, _ := strings.Cut(resource.Name, "/")
			for _, request := range [][2]string{{"GET", ""}, {"POST", ""}, {"GET", "x"}, {"PUT", "x"}, {"PATCH", "x"}, {"DELETE", "x"}} {
				if name == "mynamespaces" && request[0] == "GET" && caller.config.Impersonate.UserName != "" {
					continue // open to every user, and empty for this one
				}
				err := caller.kube.Discovery().RESTClient().Verb(request[0]).AbsPath(path, name, request[1], subresource).Do(t.Context()).Error()
				check(t, failsWith(err, apierrors.IsForbidden))
			}
		}
	}
}

func TestOnlyKubeAPIServerMayPostAReview(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	tenant := admin.tenant(t, "admin", root)
	check(t, admin.createQuota(t, root, "pods", "1"))
	review := []byte(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE",` +
		`"resource":{"version":"v1","resource":"pods"},"object":{"metadata":{"name":"forged","uid":"2","namespace":"` + root + `"}}}}`)
	for name, caller := range map[string]*actor{
		"anonymous": admin.anonymous(), "anonymous, directly": admin.direct(t, 0).anonymous(),
		"a tenant": tenant, "a tenant, directly": tenant.direct(t, 0),
		"the cluster admin": admin,
	} {
		err := caller.kube.Discovery().RESTClient().Verb(http.MethodPost).AbsPath(webhook.Path).Body(review).Do(t.Context()).Error()
		if err := failsWith(err, apierrors.IsForbidden); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	check(t, tenant.createPod(t, root, "real"))
}

func TestTenantDividesItsBudgetButCannotRaiseIt(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	team := admin.child(t, root)
	shop := admin.child(t, team)
	tenant, rootTenant := admin.tenant(t, "admin", team, shop), admin.tenant(t, "admin", root, team)
	check(t, failsWith(rootTenant.createQuota(t, root, "pods", "9"), apierrors.IsForbidden, "cannot create treequotas.tenancy.copse.dev cluster-wide"))
	check(t, rootTenant.createQuota(t, team, "pods", "2"))
	check(t, tenant.createQuota(t, shop, "pods", "1"))

	quotas := tenant.copse.TreeQuotas(team)
	patch := func(patch string) error {
		return errorOf(quotas.Patch(t.Context(), "budget", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
	}
	for _, err := range []error{
		patch(`{"spec":{"hard":{"pods":"99"}}}`),
		patch(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"gone","uid":"1"}]}}`),
		quotas.Delete(t.Context(), "budget", remove),
		quotas.DeleteCollection(t.Context(), remove, list),
	} {
		check(t, failsWith(err, apierrors.IsForbidden, "in namespace "+root, "ask an admin of its parent"))
	}
	check(t, failsWith(admin.createQuota(t, admin.namespace(t, unique("plain"), nil), "pods", "1"), apierrors.IsInvalid, "metadata.namespace", "needs a tree namespace"))
}

func TestBuiltInRolesGrantWhatTheyShould(t *testing.T) {
	t.Parallel()
	root := admin.root(t)
	child := admin.child(t, root)
	for role, want := range map[string][4]bool{"view": {}, "edit": {false, true, false, false}, "admin": {true, true, true, true}} {
		tenant := admin.tenant(t, role, root, child)
		var got [4]bool
		for i, k := range storedKinds[1:] {
			_, err := tenant.tryKubectl(t.Context(), own(k.kind, unique(role), k.specs[0]), "create", "-n", child, "-f", "-")
			got[i] = err == nil
		}
		check(t, errors.Join(equal(got, want), errorOf(tenant.tryKubectl(t.Context(), "", "get", "subns,tq,qu,rcheck,rstatus,bpol,bres,ehc", "-n", child))))
	}
}

func TestAuthorMustBeAllowedToListWhatASpecNames(t *testing.T) {
	t.Parallel()
	root, user := admin.root(t), unique("pipeline")
	admin.kubectl(t, "create", "role", user, "-n", root, "--verb=get,list,create,patch", "--resource=readinesschecks,bindingpolicies,deployments")
	admin.kubectl(t, "create", "rolebinding", user, "-n", root, "--role", user, "--user", user)
	for kind, field := range map[string]string{"ReadinessCheck": "targets", "BindingPolicy": "downsync"} {
		write := func(resource string) (string, error) {
			return admin.as(user).tryKubectl(t.Context(), own(kind, "x", "{"+field+": [{resources: ["+resource+"]}]}"), "apply", "-n", root, "-f", "-")
		}
		isRefused := func() {
			output, _ := write("secrets")
			check(t, contains(output, "Forbidden", "cannot list secrets in namespace "+root, "spec."+field+"[0].resources[0]"))
		}
		isRefused()
		succeeds(write("deployments"))(t)
		isRefused()
	}
}
