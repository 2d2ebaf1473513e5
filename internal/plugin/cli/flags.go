package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf16"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"copse.dev/copse/pkg/generated/clientset/versioned/scheme"
)

// outputFormat is the flag -o.
type outputFormat string

const (
	forPeople outputFormat = ""
	asJSON    outputFormat = "json"
	asYAML    outputFormat = "yaml"
)

func (o *outputFormat) addFlag(command *cobra.Command) {
	command.Flags().VarP(o, "output", "o", "Print json or yaml")
	completeFlag(command, "output", string(asJSON), string(asYAML))
}

// addFlagWithCSV is addFlag for a command that also prints CSV. That command calls checkWithCSV before it runs.
func (o *outputFormat) addFlagWithCSV(command *cobra.Command) {
	command.Flags().StringVarP((*string)(o), "output", "o", "", "Print json, yaml or csv")
	completeFlag(command, "output", string(asJSON), string(asYAML), string(asCSV))
}

func (o *outputFormat) checkWithCSV() error {
	if !slices.Contains([]outputFormat{forPeople, asJSON, asYAML, asCSV}, *o) {
		return withCure(fmt.Errorf("--output cannot be %q", *o), "Use json, yaml or csv.")
	}
	return nil
}

func (o *outputFormat) String() string { return string(*o) }
func (o *outputFormat) Type() string   { return "format" }

func (o *outputFormat) Set(value string) error {
	*o = outputFormat(value)
	if *o != asJSON && *o != asYAML {
		return errors.New("use json or yaml")
	}
	return nil
}

// print writes an API object or a report as JSON, or else as YAML.
func (o *outputFormat) print(out io.Writer, value any) error {
	if object, ok := value.(runtime.Object); ok {
		// A typed client drops the kind.
		if kinds, _, err := scheme.Scheme.ObjectKinds(object); err == nil {
			object.GetObjectKind().SetGroupVersionKind(kinds[0])
		}
	}
	if object, ok := value.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	encoded, err := json.MarshalIndent(value, "", "    ")
	if err != nil {
		return err
	}
	// JSON leaves DEL and the C1 controls bare, which terminals obey and YAML refuses.
	encoded = []byte(replaceUnprintable(string(encoded), escapeJSON) + "\n")
	if *o != asJSON {
		if encoded, err = yaml.JSONToYAML(encoded); err != nil {
			return err
		}
	}
	_, err = out.Write(encoded)
	return err
}

func escapeJSON(r rune) string {
	if r == '\n' || utf16.RuneLen(r) > 1 { // newlines are the JSON's layout, and no control character lies above U+FFFF
		return string(r)
	}
	return fmt.Sprintf(`\u%04x`, r)
}

// dryRun is the flag --dry-run. It takes kubectl's values, but every dry run asks the server.
type dryRun bool

func (d *dryRun) addFlag(command *cobra.Command) {
	command.Flags().VarPF(d, "dry-run", "", "Have the server check the request, and change nothing").NoOptDefVal = "true"
}

func (d *dryRun) String() string { return fmt.Sprint(bool(*d)) }
func (d *dryRun) Type() string   { return "bool" }

func (d *dryRun) Set(value string) error {
	switch value {
	case "true", "server", "client":
		*d = true
	case "false", "none":
		*d = false
	default:
		return errors.New("use --dry-run alone, or with =server or =none")
	}
	return nil
}

// option returns the value for the DryRun field of a request's options.
func (d *dryRun) option() []string {
	if *d {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// note returns the suffix for a line that reports a write: " (dry run)", or nothing.
func (d *dryRun) note() string {
	if *d {
		return " (dry run)"
	}
	return ""
}

func completeFlag(command *cobra.Command, name string, values ...string) {
	utilruntime.Must(command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
