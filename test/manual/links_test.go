package manual

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	webAddress = regexp.MustCompile(`\b(https?://|mailto:)\S+`)
	mention    = regexp.MustCompile(`\b(docs/[\w/-]+\.md)(?:#([\w-]+))?`)
)

// resolve returns the file and the anchor that a link on a page leads to.
func resolve(from, link string) (file, anchor string) {
	file, anchor, _ = strings.Cut(link, "#")
	if file == "" {
		return from, anchor
	}
	return path.Join(path.Dir(from), file), anchor
}

func checkTarget(f files, pages map[string]page, file, anchor string) error {
	target, isPage := pages[file]
	switch {
	case !isPage && !f.has(file):
		return fmt.Errorf("there is no file %s", file)
	case anchor != "" && !target.anchors[anchor]:
		return fmt.Errorf("%s has no heading #%s", file, anchor)
	}
	return nil
}

func checkLinks(f files) error {
	var errs []error
	pages := f.pages()
	for _, name := range f.named(".md") {
		for _, link := range pages[name].links {
			if !webAddress.MatchString(link) {
				file, anchor := resolve(name, link)
				errs = append(errs, at(name, checkTarget(f, pages, file, anchor)))
			}
		}
	}
	return errors.Join(errs...)
}

// checkMentions checks the pages that code, manifests and scripts name. It skips this package, whose samples name missing pages.
func checkMentions(f files) error {
	var errs []error
	pages := f.pages()
	for _, name := range f.named("") {
		if strings.HasSuffix(name, ".md") || strings.HasPrefix(name, "test/manual/") || !strings.Contains(f[name], "docs/") {
			continue
		}
		for _, match := range mention.FindAllStringSubmatch(webAddress.ReplaceAllString(f[name], ""), -1) {
			errs = append(errs, at(name, checkTarget(f, pages, match[1], match[2])))
		}
	}
	return errors.Join(errs...)
}

func checkReachable(f files) error {
	pages := f.pages()
	var visit func(name string)
	visit = func(name string) {
		links := pages[name].links
		delete(pages, name)
		for _, link := range links {
			file, _ := resolve(name, link)
			visit(file)
		}
	}
	visit("README.md")
	var errs []error
	for name := range pages {
		errs = append(errs, fmt.Errorf("%s: no chain of links leads here from the README", name))
	}
	return errors.Join(errs...)
}

func TestLinksLeadSomewhere(t *testing.T) {
	expect(t, checkLinks(repository(t)), "")

	for link, want := range map[string]string{
		"[a](b.md#the-ttl-field) [b](b.md#twice-1) [c](../hack) [d](https://example.com/c.md) `[e](c.md)`": "",

		"[a](c.md)":                      "no file docs/c.md",
		"![a](tree.svg)":                 "no file docs/tree.svg",
		"| a |\n|---|\n| [a](c.md) |":    "no file docs/c.md",
		"[a][name]\n\n[name]: c.md":      "no file docs/c.md",
		"[a](b.md#twice-2)":              "docs/b.md has no heading #twice-2",
		"[a](b.md#comment)":              "docs/b.md has no heading #comment",
		"# Here\n\n[a](#somewhere-else)": "docs/a.md has no heading #somewhere-else",
	} {
		target := "# The `ttl` field?\n\n## Twice\n\n## Twice\n\n```sh\n# comment\n```\n"
		expect(t, checkLinks(files{"docs/a.md": link + "\n", "docs/b.md": target, "hack/demo.sh": ""}), want)
	}
}

func TestPagesThatTheSourceNamesExist(t *testing.T) {
	expect(t, checkMentions(repository(t)), "")

	for text, want := range map[string]string{
		"See docs/a.md#here, or https://example.com/docs/b.md.": "",

		"See docs/b.md.":       "Makefile: there is no file docs/b.md",
		"See docs/a.md#there.": "Makefile: docs/a.md has no heading #there",
	} {
		expect(t, checkMentions(files{"Makefile": text, "docs/a.md": "# Here\n"}), want)
	}
}

func TestEveryPageIsReachableFromTheREADME(t *testing.T) {
	expect(t, checkReachable(repository(t)), "")

	sample := files{"README.md": "[a](docs/a.md)", "docs/a.md": "[b](b.md#top)", "docs/b.md": "[back](../README.md)"}
	expect(t, checkReachable(sample), "")
	sample["docs/c.md"] = "[itself](c.md) [a](a.md)"
	expect(t, checkReachable(sample), "docs/c.md: no chain of links")
}
