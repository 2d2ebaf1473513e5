package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/internal/plugin/transfer"
)

func newSnapshot(s *session) *cobra.Command {
	var options transfer.Options
	var file string
	var overwrite bool
	command := &cobra.Command{
		Use:   "snapshot NAMESPACE -o FILE",
		Short: "Save a subtree in a file",
		Long: `Save a namespace and all the namespaces below it, with their objects and the state of their
extension objects. The snapshot leaves out copies, objects that a controller will create again,
and the data in volumes. It does hold the Secrets and ConfigMaps that controllers own.
docs/admin/transfer.md has the whole list.

The file holds Secrets, and is not encrypted. The command writes it atomically, with mode 0600.
It replaces an older snapshot of the same subtree, unless extension state would be lost.`,
		Example: `  kubectl copse snapshot team-a -o team-a.json
  kubectl copse snapshot team-a -o team-a.json --without-volume-data`,
		Args: arguments(1, 1),
		RunE: s.withCluster(func(ctx context.Context, c *cluster, args []string) error {
			if file == "" || outputFormat(file) == asJSON || outputFormat(file) == asYAML {
				return errors.New("-o must name the file to write, such as snapshot.json, or be - for the standard output")
			}
			source, err := s.connectTransfer(c.config, 0)
			if err != nil {
				return err
			}
			saved, err := source.Save(ctx, args[0], options)
			if err != nil {
				return err
			}
			if file == "-" {
				text, err := saved.Encode()
				if err == nil {
					s.warn("the snapshot holds the subtree's Secrets, and is not encrypted")
					_, err = io.WriteString(s.out, replaceUnprintable(string(text), escapeJSON))
				}
				return err
			}
			if err := checkReplaceable(file, saved); err != nil && !overwrite {
				return withCure(err, "Name another file, or give --overwrite.")
			}
			if err := saved.Write(file); err != nil {
				return err
			}
			s.out.line("Saved %s in %s", summarizeSnapshot(saved), file)
			s.out.line("The file holds the subtree's Secrets and is not encrypted; its mode is 0600.")
			return nil
		}),
	}
	command.Flags().StringVarP(&file, "output", "o", "", "The file to write; - is the standard output")
	command.Flags().BoolVar(&overwrite, "overwrite", false, "Replace the file even if it is not a snapshot of this subtree, or holds extension state that the subtree has lost")
	addSavingFlags(command, &options)
	addMachineStateFlag(command, &options)
	return command
}

// checkReplaceable lets a snapshot replace an older one of the same subtree, unless state would be lost.
func checkReplaceable(file string, saved *snapshot.Snapshot) error {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil //nolint:nilerr // there is nothing to lose, and the write says what is wrong
	}
	earlier, err := snapshot.Read(file)
	if err != nil {
		return fmt.Errorf("%s exists, and cannot be read as a snapshot", file)
	}
	if top := earlier.Namespaces[0].Name; top != saved.Namespaces[0].Name {
		return fmt.Errorf("%s holds the subtree of %s", file, top)
	}
	if lost := snapshot.Lost(earlier, saved); len(lost) > 0 {
		return fmt.Errorf("%s holds state that the subtree no longer has, which belongs to %s", file, conditions.FirstOf(lost[0], len(lost)))
	}
	return nil
}

func newRestore(s *session) *cobra.Command {
	var options transfer.Options
	var flags lifecycleFlags
	var output outputFormat
	var file string
	command := &cobra.Command{
		Use:   "restore -f FILE",
		Short: "Restore a subtree from a file",
		Long: `Create the namespaces and objects of a snapshot that the cluster lacks. Then wait until the
objects that were ready when they were saved are ready again.

Policies and quotas are enforced before the command creates any workload or RoleBinding. The
command overwrites nothing, so you can run it again after a failure. See docs/admin/transfer.md.

With -o json or -o yaml, a successful run lists the snapshot's namespaces and objects, without
their content. "changed" says whether the run wrote anything, and "changedNamespaces" and
"changedObjects" say what it wrote.`,
		Example: `  kubectl copse restore -f team-a.json --dry-run
  kubectl copse restore -f team-a.json --parent acme`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, args []string) error {
			saved, err := s.readSnapshot(file)
			if err != nil {
				return err
			}
			return s.withCluster(func(ctx context.Context, c *cluster, _ []string) error {
				target, err := flags.connect(s, c.config)
				if err != nil {
					return err
				}
				ctx, cancel := flags.limit(ctx)
				defer cancel()
				changes, err := target.Restore(ctx, saved, options)
				if err != nil {
					return err
				}
				if output != forPeople {
					return output.print(s.out, newRestoreReport(saved, changes, options.DryRun))
				}
				showRestore(s.out, saved, changes, dryRun(options.DryRun))
				return nil
			})(command, args)
		},
	}
	command.Flags().StringVarP(&file, "filename", "f", "", "The snapshot; - is the standard input")
	command.Flags().BoolVar(&options.Wait, "wait", true, "Wait until the objects that were ready when they were saved are ready again")
	addRestoringFlags(command, &options)
	addMachineStateFlag(command, &options)
	output.addFlag(command)
	flags.addFlags(command, 10*time.Minute)
	return command
}

func showRestore(out *terminal, saved *snapshot.Snapshot, changes transfer.Changes, dry dryRun) {
	if changes.IsEmpty() {
		out.line("Nothing changed: the cluster already has the snapshot's %s%s", summarizeSnapshot(saved), dry.note())
		return
	}
	if dry {
		listSnapshot(out, saved)
	}
	out.line("Restored %s%s", summarizeSnapshot(saved), dry.note())
	showChanges(out, saved, changes)
}

func (s *session) readSnapshot(file string) (*snapshot.Snapshot, error) {
	switch file {
	case "":
		return nil, errors.New("-f must name a file that kubectl copse snapshot wrote, or be - for the standard input")
	case "-":
		return snapshot.Decode("the standard input", s.in)
	}
	return snapshot.Read(file)
}
