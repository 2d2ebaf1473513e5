package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/plugin/audit"
)

// whoReport is the output of who.
type whoReport struct {
	Namespace string `json:"namespace"`
	Subtree   bool   `json:"subtree"`
	// Subjects is what --subject was taken to mean.
	Subjects []audit.Subject `json:"subjects,omitempty"`
	Grants   []audit.Grant   `json:"grants"`
	Unread   whoUnread       `json:"unread"`
	// Notes say what the report never covers.
	Notes []string `json:"notes"`
}

type whoOptions struct {
	output       outputFormat
	takesSubtree bool
	subject      string
}

func newWho(s *session) *cobra.Command {
	var o whoOptions
	command := &cobra.Command{
		Use:   "who -n NAMESPACE",
		Short: "Show who has access to a namespace or its subtree",
		Long: `Show who has access to a namespace or its subtree. You need permission to list RoleBindings,
which the role admin has. ClusterRoleBindings are never shown.

A row is one subject of one RoleBinding. To end that access, delete the binding named under
FROM and BINDING. Copse then deletes its copies.

--subject shows every binding that you must delete to end someone's access. That includes the
bindings for groups that Kubernetes assigns, such as system:authenticated. It also includes an
ancestor's binding that is not copied here now, because it may be copied later. A plain name
matches users, groups and ServiceAccounts. To match one kind, write User/NAME, Group/NAME or
ServiceAccount/NAMESPACE/NAME. To find bindings that the person created for others, use
--subtree without --subject.

The command compares each copy with its source. It reports the result under NOTE, or as
"origin" with -o:

  Source             The binding is not a copy.
  SourceUnreadable   You may not read the source, so the row is based on the copies.
  SourceGone         The source does not exist. Copse deletes such a copy, unless the tree is
                     broken or Copse's etcd has lost data.
  SourceDiffers      The copy grants something that its source does not.
  NotFromAncestor    The copy's label names a namespace that is not an ancestor.

If rows may be missing, the command prints the rows that it found and exits with 1. Lines that
begin with "Incomplete:", or "unread" with -o, name the namespaces that it could not read. An
ancestor that you may not read counts only with --subject, because its copies show all the
access that it gives now.`,
		Example: `  kubectl copse who -n shop
  kubectl copse who -n team-a --subject alice
  kubectl copse who -n team-a --subject ServiceAccount/team-a/ci -o json
  kubectl copse who -n acme --subtree -o csv > access.csv`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(command *cobra.Command, _ []string) error {
			flags := command.Flags()
			if flags.Changed("subject") && (o.subject == "" || strings.HasSuffix(o.subject, "/")) {
				return badSubject(o.subject)
			}
			if o.subject != "" && !flags.Changed("subtree") {
				o.takesSubtree = true
			}
			return o.output.checkWithCSV()
		},
		RunE: s.withCluster(func(ctx context.Context, c *cluster, _ []string) error { return o.run(ctx, s, c) }),
	}
	flags := command.Flags()
	flags.BoolVar(&o.takesSubtree, "subtree", false, "Include the namespaces below; this is the default with --subject")
	flags.StringVar(&o.subject, "subject", "", "Show only the bindings that give this user, group or ServiceAccount access")
	s.completeFlagFrom(command, "subject", subjectNames)
	o.output.addFlagWithCSV(command)
	return command
}

func badSubject(typed string) error {
	return withCure(fmt.Errorf("--subject %q names nobody", typed), "Write NAME, User/NAME, Group/NAME or ServiceAccount/NAMESPACE/NAME.")
}

func (o *whoOptions) run(ctx context.Context, s *session, c *cluster) error {
	scope, unread, err := c.readAuditScope(ctx, s.errOut, o.takesSubtree)
	if err != nil {
		return err
	}
	if len(scope.Bindings) == 0 {
		return withCure(errors.New("you may not list the RoleBindings in "+conditions.FirstFew(unread.RoleBindings)), "The built-in role admin has that permission; view and edit do not.")
	}
	report := whoReport{Namespace: c.namespace, Subtree: o.takesSubtree, Grants: audit.Grants(scope), Unread: unread}
	report.Notes = []string{"ClusterRoleBindings give access in every namespace, and are not shown: see kubectl get clusterrolebindings -o wide."}
	if o.subject == "" {
		report.Grants = slices.DeleteFunc(report.Grants, func(grant audit.Grant) bool { return len(grant.InForceIn) == 0 })
		// An ancestor gives access here only through copies, so no row is missing if it is unread.
		report.Unread.RoleBindings = slices.DeleteFunc(unread.RoleBindings, func(name string) bool {
			_, isAudited := scope.Ancestors[name]
			return !isAudited
		})
	} else {
		report.Subjects = audit.Lookup(o.subject, c.namespace, report.Grants)
		if len(report.Subjects) == 0 {
			return badSubject(o.subject)
		}
		report.Grants = audit.Matching(report.Grants, report.Subjects)
		report.Notes = append(report.Notes, "Only your identity provider knows a user's other groups: look for each with --subject Group/NAME.")
	}
	if err := report.print(s, o.output); err != nil {
		return err
	}
	return report.Unread.err()
}

func (r *whoReport) print(s *session, output outputFormat) error {
	switch output {
	case forPeople:
		r.draw(s.out)
		r.explain(s.out)
		return nil
	case asCSV:
		defer r.explain(s.errOut)
		return r.writeCSV(s.out)
	}
	r.Unread.warn(s.errOut)
	return output.print(s.out, r)
}

func (r *whoReport) draw(out *terminal) {
	if len(r.Grants) == 0 {
		out.line("None of the RoleBindings that were read gives access.")
		return
	}
	rows := [][]styled{heading("SUBJECT", "ROLE", "FROM", "BINDING", "APPLIES IN", "")}
	for _, grant := range r.Grants {
		note := noteOnGrant(grant)
		if note != "" {
			rows[0][len(rows[0])-1] = bold("NOTE")
		}
		inForce := conditions.FirstFew(grant.InForceIn)
		if inForce == "" {
			inForce = "<none>"
		}
		rows = append(rows, []styled{
			oneWord(grant.Subject.String()), oneWord(grant.Role.Kind + "/" + grant.Role.Name), plain(grant.Namespace), oneWord(grant.Binding), plain(inForce), yellow(note),
		})
	}
	out.table("", rows)
}

// oneWord quotes a name that has spaces, which could pass for further columns, and spells out letters that could pass for others.
func oneWord(name string) styled {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		return plain(strconv.QuoteToASCII(name))
	}
	return plain(name)
}

func noteOnGrant(grant audit.Grant) string {
	var notes []string
	switch grant.Origin {
	case audit.SourceUnreadable:
		notes = append(notes, "known from its copies; you may not read the source")
	case audit.SourceGone:
		notes = append(notes, fmt.Sprintf("labelled as a copy, but %s has no such source", grant.LabelledFrom))
	case audit.SourceDiffers:
		notes = append(notes, fmt.Sprintf("labelled as a copy, but the source in %s does not grant this", grant.LabelledFrom))
	case audit.NotFromAncestor:
		notes = append(notes, fmt.Sprintf("labelled as a copy, but %q is not an ancestor", grant.LabelledFrom))
	}
	if len(grant.InForceIn) == 0 {
		notes = append(notes, "gives access in an ancestor, but is not copied here now")
	}
	if grant.Terminating {
		notes = append(notes, "terminating, but gives access until its finalizers are removed")
	}
	if grant.Implicit {
		notes = append(notes, "Kubernetes puts the subject in this group")
	}
	return strings.Join(notes, "; ")
}

// explain writes all of the report but its grants.
func (r *whoReport) explain(out *terminal) {
	out.line("")
	if len(r.Subjects) > 0 {
		var names []string
		for _, subject := range r.Subjects {
			names = append(names, subject.String())
		}
		out.line("Looked for %s.", strings.Join(names, ", "))
	}
	r.Unread.warn(out)
	for _, note := range r.Notes {
		out.line("%s", note)
	}
}

func (r *whoReport) writeCSV(out io.Writer) error {
	rows := [][]string{{"subject_kind", "subject_namespace", "subject", "role_kind", "role", "namespace", "binding", "origin", "labelled_from", "terminating", "implicit", "in_force_in"}}
	for _, grant := range r.Grants {
		row := []string{
			grant.Subject.Kind, grant.Subject.Namespace, grant.Subject.Name, grant.Role.Kind, grant.Role.Name, grant.Namespace, grant.Binding,
			string(grant.Origin), grant.LabelledFrom, strconv.FormatBool(grant.Terminating), strconv.FormatBool(grant.Implicit), strings.Join(grant.InForceIn, " "),
		}
		for i := range row {
			row[i] = csvText(row[i])
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(out).WriteAll(rows)
}
