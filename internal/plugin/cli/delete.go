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
		Short: "Show what would go with a subnamespace, then delete it from the leaves up",
		Long: `Show what would go with a subnamespace, then delete it from the leaves up.

It finds the parent by itself, has the server check the delete of every namespace
below, and asks. In each namespace, the objects with finalizers go first, while
their controllers, their Secrets and your access are still there. A parent is not
touched until its children are gone.

If something hangs, it names the object and the finalizer, and stops with everything
above intact. Run it again to go on. It never removes a finalizer.`,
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
	flags.BoolVar(&o.cascades, cascadeFlag, false, "Also delete the namespaces below it, and volume claims")
	flags.BoolVarP(&o.isAgreed, "yes", "y", false, "Do not ask")
	flags.BoolVar(&o.ignoresNotFound, "ignore-not-found", false, "Succeed if there is no such Subnamespace")
	flags.BoolVar(&o.waits, "wait", true, "Wait until the namespace is gone. With false, return once its delete is asked for, which still comes after finalizers and children")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "Stop when nothing has made progress for this long; 0 waits for ever")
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
		d.session.warn("%s. What it holds is not shown, and no namespace is deleted until it answers.", failure)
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
		d.forEyes.line("Only the Subnamespace goes: namespace %s is being deleted already.", d.top.Name)
	case standing.isOwned:
		d.forEyes.line("Only the Subnamespace goes: its deletionPolicy retains namespace %s.", d.top.Name)
	default:
		d.forEyes.line("Only the Subnamespace goes: it no longer owns a namespace.")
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
