// Package cli holds the commands of kubectl copse.
//
// A command is a function from the session to a *cobra.Command, listed in newRoot.
// It writes only through the session's terminals, and returns its error unprinted.
package cli

import (
	"context"
	"flag"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"copse.dev/copse/internal/core/version"
)

// Run runs one command line, and returns the exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	s := newSession(streams)
	root := newRoot(s)
	root.SetArgs(args)
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	err := root.ExecuteContext(ctx)
	s.errOut.clearStatus()
	if err != nil {
		s.report(ctx, err)
		return 1
	}
	return 0
}

// NewCommand returns the plugin's commands, for a program that reads their help texts and flags. Their output is discarded.
func NewCommand() *cobra.Command {
	return newRoot(newSession(genericiooptions.NewTestIOStreamsDiscard()))
}

func newRoot(s *session) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-copse",
		Short: "Draw, explain and change trees of namespaces",
		Long: `Draw, explain and change trees of namespaces. Every command uses your own credentials, and
takes kubectl's flags, such as -n, --context and --as, after the word copse.

- A command that fails exits with 1.
- -o json and -o yaml print for programs, and send progress, warnings and questions to standard
  error. The exception is snapshot, where -o names a file.
- In CSV, text that a spreadsheet would read as a formula gets an apostrophe in front.
- --dry-run always asks the server, even as --dry-run=client.
- Colour appears only on a terminal, and not if NO_COLOR is set.
- Control characters in objects are escaped, except in a template's output to a pipe or file.`,
		Version:       version.String(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl copse"},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(usageError)
	s.flags.AddFlags(root.PersistentFlags())
	var logging flag.FlagSet
	klog.InitFlags(&logging)
	root.PersistentFlags().AddGoFlag(logging.Lookup("v"))
	s.completeFlagFrom(root, "namespace", allNamespaceNames)

	addGroup(root, "See and explain", newTree(s), newQuota(s), newFit(s), newWhy(s), newWho(s), newGet(s), newWait(s))
	addGroup(root, "Change trees", newCreate(s), newDelete(s), newSetParent(s), newSetRoot(s))
	addGroup(root, "Reconcile, save and transfer", newExt(s), newSnapshot(s), newRestore(s), newTransfer(s))
	addGroup(root, "Operate Copse",
		newDoctor(s),
		newBackup(s),
		newImport(s),
		newVersion(s),
	)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

func usageError(command *cobra.Command, err error) error {
	return withCure(err, "See %s --help.", command.CommandPath())
}

// arguments returns a check that the number of arguments is between least and most. Its error shows how the command is used.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(command, fmt.Errorf("got the arguments %q, but the usage is: %s", args, command.UseLine()))
		}
		return nil
	}
}
