// Command reference writes the generated pages of docs/reference. make update runs it in the root of the repository.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

// page is one generated page.
type page struct {
	file  string
	title string
	// source says what the page is generated from. It completes the sentence "make update generates this page from".
	source string
	// write writes all that follows the title.
	write func(*markdown)
}

var pages = []page{
	{"commands.md", "kubectl copse", "the plugin's help texts in `internal/plugin/cli`", writeCommands},
	{"fields.md", "Fields", "the comments on the types in `pkg/apis/tenancy/v1alpha1`", writeFields},
	{"flags.md", "Server flags", "the flags that `internal/server` defines", writeFlags},
}

func main() {
	for _, p := range pages {
		var out markdown
		out.paragraph("# %s", p.title)
		out.paragraph("*`make update` generates this page from %s. Do not edit it by hand.*", p.source)
		p.write(&out)
		text := strings.TrimSpace(out.String()) + "\n"
		if err := os.WriteFile(filepath.Join("docs", "reference", p.file), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// markdown is the text of a page so far.
type markdown struct{ strings.Builder }

// paragraph adds a block, such as a paragraph or a heading, and the blank line after it.
func (m *markdown) paragraph(format string, args ...any) {
	m.WriteString(fmt.Sprintf(format, args...) + "\n\n")
}

// table adds a table. Each cell is Markdown, on one line.
func (m *markdown) table(header []string, rows [][]string) {
	lines := []string{tableRow(header), strings.Repeat("|---", len(header)) + "|"}
	for _, row := range rows {
		lines = append(lines, tableRow(row))
	}
	m.paragraph("%s", strings.Join(lines, "\n"))
}

func tableRow(cells []string) string {
	row := "|"
	for _, cell := range cells {
		row += " " + strings.ReplaceAll(cell, "|", `\|`) + " |"
	}
	return row
}

// escape turns plain text into one line of Markdown that shows the same text.
func escape(text string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "<", `\<`, "[", `\[`, "\n", " ").Replace(text)
}
