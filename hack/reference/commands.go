package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"copse.dev/copse/internal/plugin/cli"
)

func writeCommands(out *markdown) {
	cobra.EnableCommandSorting = false // keep the commands in their groups
	root := cli.NewCommand()
	out.paragraph("This page describes the plugin `kubectl copse`. `kubectl copse COMMAND --help` prints the same text. " +
		"The [glossary](../concepts/overview.md#glossary) explains Copse's terms.")
	for _, group := range root.Groups() {
		var links []string
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				links = append(links, fmt.Sprintf("[%s](#%[1]s)", command.Name()))
			}
		}
		out.paragraph("**%s** %s", group.Title, strings.Join(links, ", "))
	}
	writeInstalling(out)
	out.paragraph("## All commands")
	writeHelpText(out, root.Long)
	for _, command := range root.Commands() {
		writeCommand(out, command, "##", []string{outputFlagItem})
	}
}

func writeInstalling(out *markdown) {
	out.paragraph("## Installing")
	out.paragraph("From a clone, run `make install`. It installs where `go install` would, or in `BINDIR`.")
	out.paragraph("From the archives that `make dist` builds, unpack `kubectl-copse_*.tar.gz` and put both of its programs on your `PATH`. " +
		"The second program, `kubectl_complete-copse`, provides shell completion. " +
		"To verify your platform's archive and install it with [krew](https://krew.sigs.k8s.io) instead, run this in `dist`:")
	out.paragraph("```sh\n%s\n%s\n```",
		"sha256sum --check --ignore-missing copse_*_checksums.txt",
		"kubectl krew install --manifest=copse.yaml --archive=ARCHIVE")
}

// outputFlagItem describes the flag that the section "All commands" explains.
const outputFlagItem = "- `-o, --output`: Print json or yaml."

// writeCommand writes a command's section, without the flags that an earlier section has explained.
func writeCommand(out *markdown, command *cobra.Command, heading string, explained []string) {
	out.paragraph("%s %s", heading, strings.TrimPrefix(command.CommandPath(), "kubectl copse "))
	if command.HasSubCommands() {
		writeCommandGroup(out, command, heading, explained)
		return
	}
	out.paragraph("`%s %s`", command.Parent().CommandPath(), command.Use)
	writeHelpText(out, cmp.Or(command.Long, command.Short+"."))
	examples := strings.ReplaceAll(strings.TrimSpace(command.Example), "\n  ", "\n")
	out.paragraph("```sh\n%s\n```", examples)
	writeFlagItems(out, "Flags:", commandFlagItems(command), explained)
}

// writeCommandGroup writes a command that only groups others. It lists the flags that they all share once.
func writeCommandGroup(out *markdown, group *cobra.Command, heading string, explained []string) {
	writeHelpText(out, cmp.Or(group.Long, group.Short+"."))
	subcommands := group.Commands()
	if len(subcommands) > 1 {
		shared := commandFlagItems(subcommands[0])
		for _, subcommand := range subcommands[1:] {
			items := commandFlagItems(subcommand)
			shared = slices.DeleteFunc(shared, func(item string) bool { return !slices.Contains(items, item) })
		}
		writeFlagItems(out, "Every subcommand has these flags:", shared, explained)
		explained = slices.Concat(explained, shared)
	}
	for _, subcommand := range subcommands {
		writeCommand(out, subcommand, heading+"#", explained)
	}
}

func writeFlagItems(out *markdown, title string, items, explained []string) {
	items = slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(explained, item) })
	if len(items) > 0 {
		out.paragraph("%s\n\n%s", title, strings.Join(items, "\n"))
	}
}

// kubectlFlags are the flags that get takes over from kubectl get. The page only names them.
var kubectlFlags = []string{"allow-missing-template-keys", "label-columns", "no-headers", "output", "show-kind", "show-labels", "show-managed-fields", "sort-by", "template"}

// commandFlagItems returns a list item for each flag of a command.
func commandFlagItems(command *cobra.Command) []string {
	var items, asInKubectl []string
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		switch {
		case flag.Hidden:
		case command.Name() == "get" && slices.Contains(kubectlFlags, flag.Name):
			asInKubectl = append(asInKubectl, "`--"+flag.Name+"`")
		default:
			items = append(items, commandFlagItem(flag))
		}
	})
	if len(asInKubectl) > 0 {
		items = append(items, "- "+strings.Join(asInKubectl, ", ")+": As in `kubectl get`.")
	}
	return items
}

func commandFlagItem(flag *pflag.Flag) string {
	name := "--" + flag.Name
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	_, usage := pflag.UnquoteUsage(flag)
	item := fmt.Sprintf("- `%s`: %s.", name, helpLine(strings.TrimSuffix(usage, ".")))
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
		item += " Default: `" + flag.DefValue + "`."
	}
	return item
}

var (
	// termRow is an indented line with a term, a gap and a description. Lines that are indented further continue the description.
	termRow = regexp.MustCompile(`^  (\S+(?: \S+)*)  +(\S.*)$`)
	// listItem is the start of an item in a bulleted or numbered list.
	listItem = regexp.MustCompile(`^(- |\d+\. )`)
	// flagMention is a flag in running text, with the format if the flag is -o.
	flagMention = regexp.MustCompile(`(^|[ (])(-o (?:json|yaml|csv)|--[a-z][a-z-]*(?:=\w+)?|-[a-zA-Z]\b)`)
	// pageMention is the path of a page of the manual.
	pageMention = regexp.MustCompile(`docs/([a-z/-]+\.md)(#[a-z0-9-]+)?`)
)

// writeHelpText turns a help text into Markdown. Blank lines separate its paragraphs, lists and rows of terms.
func writeHelpText(out *markdown, text string) {
	for block := range strings.SplitSeq(text, "\n\n") {
		var lines []string
		for line := range strings.SplitSeq(block, "\n") {
			row := termRow.FindStringSubmatch(line)
			trimmed := strings.TrimSpace(line)
			switch {
			case row != nil:
				lines = append(lines, "- `"+row[1]+"`: "+helpLine(row[2]))
			case len(lines) == 0 || listItem.MatchString(trimmed):
				lines = append(lines, helpLine(trimmed))
			default:
				lines[len(lines)-1] += " " + helpLine(trimmed)
			}
		}
		out.paragraph("%s", strings.Join(lines, "\n"))
	}
}

// helpLine turns a line of help into Markdown, with flags as code and the manual's pages as links.
func helpLine(text string) string {
	text = flagMention.ReplaceAllString(escape(text), "$1`$2`")
	return pageMention.ReplaceAllString(text, "[$1](../$1$2)")
}
