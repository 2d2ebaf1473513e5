package manual

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// checkBlocks checks each block of a page in the way that its language calls for.
func checkBlocks(t *testing.T, name, text string) error {
	f := repository(t)
	var errs []error
	for _, b := range parsePage(text).blocks {
		var err error
		switch b.language {
		case "sh":
			err = checkShell(f, b.text)
		case "yaml":
			err = checkManifests(b.text)
		case "yaml values":
			err = checkValues(f, b.text)
		case "text":
			err = checkMessages(sourcePhrases(), b.text)
		case "go":
			err = checkGo(t, b.text)
		case "mermaid":
		case "console": // the end-to-end tests run these, and TestEveryConsoleBlockIsRun there fails if they miss a page
		default:
			err = fmt.Errorf("the block %.30q has the language %q; use console, sh, yaml, yaml values, text, go or mermaid", b.text, b.language)
		}
		errs = append(errs, at(fmt.Sprintf("%s:%d", name, b.line), err))
	}
	return errors.Join(errs...)
}

// checkGo builds a whole file. Any other code must be an excerpt of a Go file in the repository, apart from its white space.
func checkGo(t *testing.T, code string) error {
	if strings.HasPrefix(code, "package ") {
		file := filepath.Join(t.TempDir(), "example.go")
		if err := os.WriteFile(file, []byte(code), 0o600); err != nil {
			return err
		}
		output, err := exec.CommandContext(t.Context(), "go", "-C", root, "build", "-o", os.DevNull, file).CombinedOutput()
		if err != nil {
			return fmt.Errorf("the code does not compile: %w: %s", err, output)
		}
		return nil
	}
	f := repository(t)
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, name := range f.named(".go") {
		if !strings.HasPrefix(name, "test/manual/") && strings.Contains(squeeze(f[name]), squeeze(code)) {
			return nil
		}
	}
	return errors.New("the code is neither a whole file nor an excerpt of a Go file in the repository")
}

// expectOfBlocks checks each sample as a block on a page, and wants the error that it maps to.
func expectOfBlocks(t *testing.T, language string, samples map[string]string) {
	t.Helper()
	for sample, want := range samples {
		expect(t, checkBlocks(t, "docs/sample.md", "```"+language+"\n"+sample+"\n```\n"), want)
	}
}

func TestEveryBlockIsRight(t *testing.T) {
	f := repository(t)
	for _, name := range f.named(".md") {
		expect(t, checkBlocks(t, name, f[name]), "")
	}
}

func TestNoBlockGoesUnchecked(t *testing.T) {
	for text, want := range map[string]string{
		"```mermaid\ngraph TD\n```\n":                         "",
		"1. Run:\n\n   ```sh\n   cat <<END\n   END\n   ```\n": "",
		"1. Run:\n\n   ```sh\n   make nothing\n   ```\n":      "docs/sample.md:3: the Makefile has no target",
		"```\nmake\n```\n":                                    `the language ""`,
		"Run:\n\n    make\n":                                  `the language ""`,
		"~~~sh\nmake\n~~~\n":                                  `the language ""`,
		"```json\n{}\n```\n":                                  `the language "json"`,
	} {
		expect(t, checkBlocks(t, "docs/sample.md", text), want)
	}
}

func TestGoSamples(t *testing.T) {
	expectOfBlocks(t, "go", map[string]string{
		"package example\n\nconst One = 1":      "",
		"package example\n\nconst One = Two":    "undefined: Two",
		`const GroupName = "tenancy.copse.dev"`: "",
		`const GroupName = "tenancy.other.dev"`: "nor an excerpt",
	})
}
