package manual

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/syntax"

	"copse.dev/copse/internal/plugin/cli"
)

var (
	// placeholder matches a word in capitals, which the reader replaces.
	placeholder    = regexp.MustCompile(`\b[A-Z][A-Z0-9_]+\b`)
	repositoryPath = regexp.MustCompile(`(?:^|=)(?:\./)?((?:\.ci|artifacts|cmd|docs|hack|internal|pkg|test)/\S*?)(?:/\.\.\.)?$`)
)

// checkShell checks a script's syntax, and what it says about Copse. It runs nothing.
func checkShell(f files, script string) error {
	parsed, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return fmt.Errorf("bad shell syntax: %w", err)
	}
	var errs []error
	syntax.Walk(parsed, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			var words []string
			for _, word := range node.Args {
				words = append(words, unquote(word.Parts))
			}
			errs = append(errs, checkCommand(f, words))
		case *syntax.Redirect:
			if node.Hdoc != nil {
				errs = append(errs, checkHereDocument(unquote(node.Hdoc.Parts)))
			}
		}
		return true
	})
	return errors.Join(errs...)
}

// unquote returns the text of a shell word, with a placeholder for each expansion.
func unquote(parts []syntax.WordPart) (text string) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text += part.Value
		case *syntax.SglQuoted:
			text += part.Value
		case *syntax.DblQuoted:
			text += unquote(part.Parts)
		default:
			text += "VARIABLE"
		}
	}
	return text
}

// checkHereDocument checks a here-document if it is a manifest with nothing left to fill in.
func checkHereDocument(text string) error {
	if !strings.Contains(text, "apiVersion") || placeholder.MatchString(text) {
		return nil
	}
	return checkManifests(text)
}

func checkCommand(f files, words []string) error {
	var errs []error
	for _, word := range words {
		match := repositoryPath.FindStringSubmatch(word)
		if match != nil && !placeholder.MatchString(match[1]) && !f.has(match[1]) {
			errs = append(errs, fmt.Errorf("the repository has no path %s", match[1]))
		}
	}
	switch {
	case len(words) == 0:
	case words[0] == "$":
		errs = append(errs, errors.New("an sh block has no prompts"))
	case words[0] == "make":
		errs = append(errs, checkMake(f["Makefile"], words[1:]))
	case words[0] == "helm" && (slices.Contains(words, "copse") || slices.Contains(words, chart)):
		errs = append(errs, checkHelm(f, words))
	case len(words) > 1 && words[0] == "kubectl" && words[1] == "copse":
		errs = append(errs, at(strings.Join(words, " "), checkPlugin(words[2:])))
	}
	return errors.Join(errs...)
}

func checkMake(makefile string, args []string) error {
	for _, arg := range args {
		variable, _, isVariable := strings.Cut(arg, "=")
		switch {
		case strings.HasPrefix(arg, "-"):
		case isVariable && !slices.Contains(placeholder.FindAllString(makefile, -1), variable):
			return fmt.Errorf("the Makefile has no variable %s", variable)
		case !isVariable && !strings.Contains(makefile, "\n"+arg+":"):
			return fmt.Errorf("the Makefile has no target %s", arg)
		}
	}
	return nil
}

// checkHelm checks the names of the values that a command sets on Copse's chart.
func checkHelm(f files, words []string) error {
	var errs []error
	for i, word := range words {
		if !strings.HasPrefix(word, "--set") {
			continue
		}
		_, settings, isJoined := strings.Cut(word, "=")
		if !isJoined && i+1 < len(words) {
			settings = words[i+1]
		}
		for setting := range strings.SplitSeq(settings, ",") {
			if name, _, isSet := strings.Cut(setting, "="); isSet && !strings.HasPrefix(name, "-") {
				errs = append(errs, checkValueName(f, name))
			}
		}
	}
	return errors.Join(errs...)
}

// checkPlugin parses the arguments of kubectl copse. A flag's value may be a placeholder.
func checkPlugin(args []string) error {
	plugin := cli.NewCommand()
	plugin.InitDefaultHelpCmd()
	plugin.InitDefaultCompletionCmd()
	command, rest, err := plugin.Find(args)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	flags := command.Flags()
	err = flags.ParseAll(rest, func(flag *pflag.Flag, value string) error {
		flag.Changed = true
		if placeholder.MatchString(value) {
			return nil
		}
		return flags.Set(flag.Name, value)
	})
	switch {
	case err != nil || flags.Changed("help"):
		return err
	case command.HasSubCommands() && flags.NArg() > 0:
		return fmt.Errorf("unknown command %q", flags.Arg(0))
	}
	return errors.Join(command.ValidateArgs(flags.Args()), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
}

func checkExamples(f files, command *cobra.Command) error {
	errs := []error{at("the help of "+command.CommandPath(), checkShell(f, command.Example))}
	for _, child := range command.Commands() {
		errs = append(errs, checkExamples(f, child))
	}
	return errors.Join(errs...)
}

func TestExamplesInTheHelpAreRight(t *testing.T) {
	expect(t, checkExamples(repository(t), cli.NewCommand()), "")

	plugin := cli.NewCommand()
	plugin.AddCommand(&cobra.Command{Use: "sample", Example: "  kubectl copse tree --wrong"})
	expect(t, checkExamples(repository(t), plugin), "the help of kubectl copse sample: kubectl copse tree --wrong: unknown flag")
}

func TestShellSamples(t *testing.T) {
	const install = "helm install copse artifacts/deploy/chart "
	expectOfBlocks(t, "sh", map[string]string{
		`kubectl copse create "$name" -n PARENT --ttl DURATION  # --wrong`: "",
		"make image VERSION=v1 && go test ./internal/core/...":             "",
		"cat artifacts/deploy/[1-9]*.yaml":                                 "",
		install + "--set image.tag=TAG,metrics.readers[0].name=NAME":       "",

		"for name in a b; do echo":                    "bad shell syntax",
		"kubectl copse tree <namespace>":              "bad shell syntax",
		"$ make demo":                                 "no prompts",
		"kubectl copse grow":                          `unknown command "grow"`,
		"kubectl copse import capsule":                `unknown command "capsule"`,
		"true | kubectl copse tree \\\n  --wrong":     "unknown flag: --wrong",
		"echo $(kubectl copse tree -o xml)":           `invalid argument "xml"`,
		"kubectl copse tree a b":                      "kubectl copse tree a b: ",
		"make nothing":                                "no target nothing",
		"make up REPLICA=3":                           "no variable REPLICA",
		"kubectl apply -f artifacts/examples/nothing": "no path artifacts/examples/nothing",
		install + "--set image.tag=v1,image.tga=v1":   "no value image.tga",
		install + "--set-string=etcd.volume.x=1":      "no value etcd.volume.x",
		"cat <<END\n{apiVersion: v1, kind: Pod}\nEND": "metadata.name",
	})
}
