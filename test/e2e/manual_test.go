package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// pageList lists the pages whose console blocks run on one cluster, before and after the script of make demo.
type pageList struct {
	beforeDemo, afterDemo []string
}

// The pages are divided between the two clusters of installOutsideTheCheckout, so that they need no cluster of their own.
// The tutorial promises to work both after make up and after make demo, so it runs on both.
var (
	pagesFromArchives = pageList{
		beforeDemo: []string{"docs/tutorial.md"},
		afterDemo:  []string{"docs/admin/onboard.md", "docs/teams/gate-a-release.md", "docs/teams/place-workloads.md"},
	}
	pagesFromClone = pageList{
		afterDemo: []string{"docs/tutorial.md", "docs/teams/share-a-budget.md", "docs/teams/subdivide.md", "docs/teams/previews.md"},
	}
)

// readmePage shows the demo's tree. It runs after the demo and after each later page, which proves that the page has cleaned up.
const readmePage = "README.md"

// userShell is a user's shell, in a folder that looks like a clone after make up.
type userShell struct {
	owner *actor
	// dir is the working directory, and plugin is the folder of the installed plugin.
	dir, plugin string
}

func newUserShell(t *testing.T, owner *actor, installed installation) userShell {
	t.Helper()
	dir := t.TempDir()
	runIn(t, dir, "mkdir", "hack", ".local")
	// This file stays empty, since commandIn sets the variables.
	runIn(t, dir, "touch", filepath.Join(".local", "env"))
	runIn(t, dir, "cp", filepath.Join(admin.cluster.Root, "hack", "demo.sh"), "hack")
	check(t, os.Symlink(installed.artifacts, filepath.Join(dir, "artifacts")))
	return userShell{owner: owner, dir: dir, plugin: installed.plugin}
}

// follow runs the demo and the pages. It stops at the first command whose result is not what its page shows.
func (s userShell) follow(t *testing.T, pages pageList) {
	t.Helper()
	for _, page := range pages.beforeDemo {
		s.runPage(t, page)
	}
	s.owner.runIn(t, s.plugin, filepath.Join(s.dir, "hack", "demo.sh"))
	s.runPage(t, readmePage)
	for _, page := range pages.afterDemo {
		s.runPage(t, page)
		s.runPage(t, readmePage)
	}
}

// runPage runs each command in a shell of its own. A write runs once, and a read until it matches.
func (s userShell) runPage(t *testing.T, page string) {
	t.Helper()
	passed := t.Run(filepath.Base(page), func(t *testing.T) {
		for _, command := range consoleCommandsOf(t, page) {
			if command.onlyReads() {
				eventually(t, func() error { return s.runCommand(t, command) })
			} else {
				check(t, s.runCommand(t, command))
			}
		}
	})
	if !passed {
		t.FailNow()
	}
}

func (s userShell) runCommand(t *testing.T, command consoleCommand) error {
	bash := commandIn(t, s.plugin, "KUBECONFIG="+s.owner.cluster.Kubeconfig(), "bash", "-e", "-o", "pipefail", "-c", command.script)
	bash.Dir = s.dir
	output, err := bash.CombinedOutput()
	return command.compare(string(output), err)
}

func consoleCommandsOf(t *testing.T, page string) []consoleCommand {
	t.Helper()
	text := succeeds(os.ReadFile(filepath.Join(admin.cluster.Root, page)))(t)
	commands, err := parseConsoleBlocks(string(text))
	if err != nil {
		t.Fatalf("%s: %v", page, err)
	}
	return commands
}

func TestEveryConsoleBlockIsRun(t *testing.T) {
	t.Parallel()
	root := os.DirFS(admin.cluster.Root)
	pages := succeeds(fs.Glob(root, "*.md"))(t)
	check(t, fs.WalkDir(root, "docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	}))
	isRun := slices.Concat([]string{readmePage}, pagesFromArchives.beforeDemo, pagesFromArchives.afterDemo, pagesFromClone.beforeDemo, pagesFromClone.afterDemo)
	for _, page := range pages {
		hasCommands := len(consoleCommandsOf(t, page)) > 0
		switch isListed := slices.Contains(isRun, page); {
		case hasCommands && !isListed:
			t.Errorf("%s has a console block that no test runs; list the page in manual_test.go, or use an sh block", page)
		case !hasCommands && isListed:
			t.Errorf("%s is listed in manual_test.go, but has no console block", page)
		}
	}
}
