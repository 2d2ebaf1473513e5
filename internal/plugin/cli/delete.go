package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"copse.dev/copse/internal/cluster/teardown"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

type deleteOptions struct {
	output                 outputFormat
	dry                    dryRun
	cascades, isAgreed     bool
	waits, ignoresNotFound bool
	timeout                time.Duration
}

// deletion is the output of kubectl copse delete -o.
type deletion struct {
	// Namespaces are those deleted with the Subnamespace. There are none if it retains its namespace, or no longer owns it.
	Namespaces []contents `json:"namespaces"`
	Deleted    bool       `json:"deleted"`
	// Gone is set if the command saw the namespace go.
	Gone bool `json:"gone"`
}

// offboarding is one run of kubectl copse delete.
type offboarding struct {
	*deleteOptions
	session  *session
	cluster  *cluster
	teardown *teardown.Client
	// forEyes takes the list of what would go: standard output, or standard error with -o.
	forEyes *terminal

	// types are read anew only between rounds of steps.
	types       teardown.Types
	typesReadAt time.Time
	// top is the Subnamespace that was named.
	top *v1alpha1.Subnamespace
}

func newDelete(s *session) *cobra.Command {
	var o deleteOptions
	command := &cobra.Command{
		Use:   "delete NAME [-n PARENT]",
		Short: "Delete a subnamespace and its subtree, children first",
		Long: `Delete a subnamespace and its subtree, children first. You need permission to get and delete
the Subnamespace, and to patch it for --allow-cascading-deletion. Without -n, the command finds
the parent itself.

The command lists what it would delete, has the server check every delete, and asks you. So a
refusal comes before anything is lost. In each namespace it first deletes the objects that have
finalizers, while their controllers, their Secrets and your access still exist. It deletes them
in this order, so that what a controller may need is deleted last:

1. Custom resources. Extension objects (docs/reference/extensions.md) are included even if they
   have no finalizer, and the command confirms their deletion.
2. Built-in types that no later step names, such as Services and Ingresses.
3. Objects that own a workload, such as an operator's own resource.
4. Objects that own something in step 7, such as an ExternalSecret.
5. Objects whose finalizers all have "in-use" in the name.
6. Workloads and pods.
7. Secrets, ConfigMaps, ServiceAccounts, Roles, RoleBindings, NetworkPolicies, LimitRanges and
   quotas.

If an owner would create an object again, the command deletes the owner instead: for a pod, its
Deployment. The order depends only on types and owner references. So if deleting an object
removes a controller that the object does not own, as with a HelmRelease, first delete that
controller's objects yourself.

The command does not delete these first. They are deleted together with the namespace:

- Copies, and objects that have only Kubernetes' own finalizers.
- Objects of types that you may not list, even if they have finalizers.
- Child namespaces whose Subnamespace you may not list or delete.

If a deletion hangs, the command names the object and its finalizer, and stops with the
ancestors intact. It never removes a finalizer. It also stops if a namespace has moved or gained
a child since you were asked. Run it again to continue.

With -o json, "deleted" means that the Subnamespace was deleted, and "gone" means that the
command saw the namespace disappear.`,
		Example: `  kubectl copse delete checkout
  kubectl copse delete checkout -n team-a --dry-run
  kubectl copse delete team-a --allow-cascading-deletion --timeout 20m
  kubectl copse delete pr-42 --yes --ignore-not-found --wait=false`,
		Args: arguments(1, 1),
		ValidArgsFunction: s.completeArguments(func(ctx context.Context, c *cluster, typed string) []string {
			if *s.flags.Namespace == "" {
				return myNamespaceNames(ctx, c, typed)
			}
			return namesOf("subnamespaces")(ctx, c, typed)
		}),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			return o.run(ctx, s, c, args[0])
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&o.cascades, cascadeFlag, false, "Also delete child namespaces and volume claims")
	flags.BoolVarP(&o.isAgreed, "yes", "y", false, "Do not ask for confirmation")
	flags.BoolVar(&o.ignoresNotFound, "ignore-not-found", false, "Succeed if there is no such Subnamespace")
	flags.BoolVar(&o.waits, "wait", true, "Wait until the namespace is gone; even with false, wait for its children and for objects with finalizers")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "Stop when nothing has made progress for this long; 0 means no limit")
	o.output.addFlag(command)
	o.dry.addFlag(command)
	return command
}

func (o *deleteOptions) run(ctx context.Context, s *session, c *cluster, name string) error {
	if o.timeout < 0 {
		return withCure(errors.New("--timeout is negative"), "Give a time such as 10m, or 0 for no limit.")
	}
	client, err := teardown.New(c.config)
	if err != nil {
		return err
	}
	d := &offboarding{deleteOptions: o, session: s, cluster: c, teardown: client, forEyes: s.out}
	if o.output != forPeople {
		d.forEyes = s.errOut
	}
	result := deletion{Namespaces: []contents{}}
	summary, err := d.deleteNamed(ctx, name, &result)
	if o.ignoresNotFound && errors.Is(err, errDeletedMeanwhile) { // another job or an expiry was quicker
		result = deletion{Namespaces: []contents{}}
		summary, err = d.deleteNamed(ctx, name, &result)
	}
	if err != nil {
		return err
	}
	if o.output != forPeople {
		return o.output.print(s.out, result)
	}
	s.out.line("%s", summary)
	return nil
}

// deleteNamed does all the work, fills in the result, and returns the last line for people.
func (d *offboarding) deleteNamed(ctx context.Context, name string, result *deletion) (summary string, err error) {
	sub, parent, err := d.cluster.findSubnamespace(ctx, name, *d.session.flags.Namespace != "")
	if _, isAbsent := errors.AsType[noSubnamespace](err); isAbsent && d.ignoresNotFound {
		return "nothing to delete: " + err.Error(), nil
	}
	if err != nil {
		return "", err
	}
	if sub == nil {
		result.Gone, err = d.awaitIfAsked(ctx, name, parent)
		if result.Gone {
			return "namespace/" + name + " is gone", err
		}
		return "namespace/" + name + " is being deleted already", err
	}

	d.top = sub
	standing, err := d.cluster.standingOf(ctx, sub)
	if err != nil {
		return "", err
	}
	if standing.isOwned && sub.Spec.DeletionPolicy == v1alpha1.DeletionPolicyDelete {
		err = d.deleteSubtree(ctx, result)
	} else {
		err = d.deleteRecordOnly(ctx, standing, result)
	}
	if err == nil && d.waits && !bool(d.dry) {
		err = d.awaitTopRecord(ctx)
	}
	result.Deleted = !bool(d.dry)
	return fmt.Sprintf("subnamespace/%s deleted from %s%s", name, parent, d.dry.note()), err
}

func (d *offboarding) deleteSubtree(ctx context.Context, result *deletion) error {
	found, err := d.survey(ctx)
	if err != nil {
		return err
	}
	result.Namespaces = found.contents()
	showContents(d.forEyes, result.Namespaces)
	for _, failure := range found.failures() {
		d.session.warn("%s. Those objects are not shown, and the command deletes no namespace until it can list them.", failure)
	}
	err = d.confirm(ctx, func() error { return d.checkAll(ctx, found) })
	if err != nil || d.dry {
		return err
	}
	result.Gone, err = d.tearDown(ctx, found)
	return err
}

// deleteRecordOnly deletes a Subnamespace that takes no namespace with it.
func (d *offboarding) deleteRecordOnly(ctx context.Context, standing standing, result *deletion) error {
	switch {
	case standing.isTerminating:
		d.forEyes.line("Only the Subnamespace will be deleted: namespace %s is already terminating.", d.top.Name)
	case standing.isOwned:
		d.forEyes.line("Only the Subnamespace will be deleted: its deletionPolicy is Retain, so namespace %s stays.", d.top.Name)
	default:
		d.forEyes.line("Only the Subnamespace will be deleted: it no longer owns a namespace.")
	}
	err := d.confirm(ctx, func() error { return d.cluster.deleteRecord(ctx, d.top, true) })
	if err != nil || d.dry {
		return err
	}
	err = d.cluster.deleteRecord(ctx, d.top, false)
	if err == nil && standing.isTerminating {
		result.Gone, err = d.awaitIfAsked(ctx, d.top.Name, d.top.Namespace)
	}
	return err
}

// confirm has the server check the delete, and asks the user. It checks again after the answer, since the question may have been open for long.
func (d *offboarding) confirm(ctx context.Context, check func() error) error {
	err := check()
	if err != nil || bool(d.dry) || d.isAgreed {
		return err
	}
	if !d.session.agrees(ctx, "Delete "+d.top.Name+"?") {
		return withCure(errors.New("nothing was deleted"), "Answer y, or pass --yes.")
	}
	return check()
}

// agrees asks a question, and reports whether the user answers yes. The end of the input counts as no.
func (s *session) agrees(ctx context.Context, question string) bool {
	_, _ = fmt.Fprint(s.errOut, printable(question), " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(s.in).ReadString('\n')
		answers <- answer
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		s.errOut.line("")
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
