package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"copse.dev/copse/internal/plugin/audit"
)

// bindSubjects makes a RoleBinding to a ClusterRole, and waits for its copies in below.
func (a *actor) bindSubjects(t *testing.T, meta metav1.ObjectMeta, role string, subjects []rbacv1.Subject, below ...string) {
	t.Helper()
	binding := &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: subjects}
	succeeds(a.kube.RbacV1().RoleBindings(meta.Namespace).Create(t.Context(), binding, create))(t)
	for _, namespace := range below {
		awaitObject(t, admin.kube.RbacV1().RoleBindings(namespace), meta.Name, passesAlways)
	}
}

func TestPluginWhoShowsEveryBindingThatWouldHaveToGo(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	lead, auditor := c.lead.config.Impersonate.UserName, admin.as(unique("auditor"))
	in := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name}
	}
	const hostile = "=1+1 \x1b[2J"

	// The lead keeps the auditor's binding out of shop, and leaves there a binding that outlasts its delete.
	c.lead.bindSubjects(t, in(c.shop, "audit"), "view", []rbacv1.Subject{{Kind: "Group", Name: lead}, {Kind: "User", Name: hostile}})
	admin.bindSubjects(t, in(c.acme, "audit"), "admin", []rbacv1.Subject{{Kind: "User", Name: auditor.config.Impersonate.UserName}}, c.a, c.b)
	held := in(c.shop, "spare")
	held.Finalizers = []string{"example.com/hold"}
	c.lead.bindSubjects(t, held, "edit", []rbacv1.Subject{{Kind: "User", Name: lead}})
	check(t, c.lead.kube.RbacV1().RoleBindings(c.shop).Delete(t.Context(), "spare", remove))
	c.lead.bindSubjects(t, in(c.a, "ci"), "edit", []rbacv1.Subject{{Kind: "ServiceAccount", Name: "ci"}, {Kind: "User", Name: "system:serviceaccount:" + c.a + ":ci"}}, c.shop)
	admin.bindSubjects(t, in(c.acme, "robots"), "view", []rbacv1.Subject{{Kind: "Group", Name: "system:serviceaccounts:" + c.a}}, c.a, c.b, c.shop)

	mine := c.lead.plugin(t, "who", "-n", c.shop)
	expect(t, c.says(mine, "ServiceAccount/A/ci ClusterRole/edit A ci SHOP\n", "User/"+lead+" ClusterRole/admin A "+lead+" SHOP\n", `"User/=1+1 \x1b[2J" ClusterRole/view SHOP`,
		"ClusterRole/view ACME robots SHOP known from its copies", "ClusterRoleBindings"))
	expect(t, errors.Join(lacks(mine, "\x1b", "Incomplete"), equal(strings.Count(mine, "/ci"), 1)))
	// The copies show who has access now, but not which of the root's bindings may be copied later.
	expect(t, c.says(c.lead.pluginFails(t, "who", "-n", c.shop, "--subject", lead),
		"User/"+lead+" ClusterRole/admin A", "Incomplete: you may not list the RoleBindings in ACME", "error: the answer is incomplete"))
	expect(t, c.says(auditor.pluginFails(t, "who", "-n", c.acme, "--subtree", "-o", "csv"), "subject_kind,", "Incomplete: you may not list the RoleBindings in SHOP"))

	type report struct {
		Grants []audit.Grant
		Unread struct{ RoleBindings, Children []string }
	}
	grantsOf := func(who *actor, args ...string) string {
		stdout, _, err := who.tryPlugin(t, "", append([]string{"who", "-o", "json"}, args...)...)
		found := decoded[report](t, stdout)
		expect(t, equal(err != nil, len(found.Unread.RoleBindings)+len(found.Unread.Children) > 0))
		text := "grants:"
		for _, grant := range found.Grants {
			text += fmt.Sprintf(" %s %s/%s %v %t;", grant.Subject.Kind, grant.Namespace, grant.Binding, grant.InForceIn, grant.Terminating)
		}
		return fmt.Sprint(text, " unread: ", found.Unread)
	}
	expect(t, c.says(grantsOf(admin, "-n", c.acme, "--subject", lead),
		"grants: Group SHOP/audit [SHOP] false; User A/"+lead+" [A SHOP] false; User SHOP/spare [SHOP] true; unread: {[] []}"))
	expect(t, c.says(grantsOf(admin, "-n", c.a, "--subject", "system:serviceaccount:"+c.a+":ci"),
		"grants: Group ACME/robots [A SHOP] false; ServiceAccount A/ci [A SHOP] false; unread"))
	expect(t, c.says(grantsOf(auditor, "-n", c.acme, "--subject", "User/"+lead), "grants: User A/"+lead+" [A] false; unread: {[SHOP] [SHOP]}"))
	// Deleting shop's own binding would let this one in.
	expect(t, c.says(grantsOf(admin, "-n", c.shop, "--subject", auditor.config.Impersonate.UserName), "grants: User ACME/audit [] false; unread"))

	stdout, stderr, err := c.lead.tryPlugin(t, "", "who", "-n", c.a, "--subtree", "-o", "csv")
	rows := succeeds(csv.NewReader(strings.NewReader(stdout)).ReadAll())(t)
	expect(t, errors.Join(err, equal(len(rows), 8), c.says(stdout, `User,,'=1+1 \x1b[2J,ClusterRole,view,SHOP,audit,Source,,false,false,SHOP`),
		contains(stderr, "ClusterRoleBindings"), lacks(stderr, "Incomplete")))
	expect(t, c.says(c.lead.pluginFails(t, "who", "-n", c.b), "B does not exist, is not in a tree, or is not visible to you"))
	expect(t, c.says(string(succeeds(c.lead.pluginCommand(t, "__complete", "who", "-n", c.a, "--subject", "Serv").Output())(t)), "ServiceAccount/A/ci\n"))
}
