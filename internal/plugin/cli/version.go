package cli

import (
	"github.com/spf13/cobra"

	"copse.dev/copse/internal/core/version"
)

func newVersion(s *session) *cobra.Command {
	var output outputFormat
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the plugin's version",
		Example: "  kubectl copse version -o json",
		Args:    arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if output != forPeople {
				return output.print(s.out, map[string]string{"version": version.String()})
			}
			s.out.line("kubectl copse version %s", version.String())
			return nil
		},
	}
	output.addFlag(command)
	return command
}
