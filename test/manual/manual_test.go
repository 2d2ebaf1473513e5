// Package manual checks the README and docs/ against the source, with no cluster.
// Each test checks the real pages, and then shows on bad samples that the check can fail.
package manual

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

const root = "../.."

// files maps a path from the root of the repository to the file's text.
type files map[string]string

var readRepository = sync.OnceValues(func() (files, error) {
	all, repository := files{}, os.DirFS(root)
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", ".local", "bin", "dist"}, name):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		text, err := fs.ReadFile(repository, name)
		all[name] = string(text)
		return err
	})
	return all, err
})

func repository(t *testing.T) files {
	t.Helper()
	all, err := readRepository()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// named returns the paths that end in suffix, sorted.
func (f files) named(suffix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f)), func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

// has reports whether a file or a folder matches a glob.
func (f files) has(glob string) bool {
	for name := range f {
		for ; name != "."; name = path.Dir(name) {
			if isMatch, _ := path.Match(path.Clean(glob), name); isMatch {
				return true
			}
		}
	}
	return false
}

// at says where each of the errors was found. It returns nil if err is nil.
func at(place string, err error) error {
	if err == nil {
		return nil
	}
	var errs []error
	for line := range strings.SplitSeq(err.Error(), "\n") {
		errs = append(errs, fmt.Errorf("%s: %s", place, line))
	}
	return errors.Join(errs...)
}

// expect wants an error that contains want, or no error if want is empty.
func expect(t *testing.T, err error, want string) {
	t.Helper()
	switch {
	case want == "" && err != nil:
		t.Errorf("\n%v", err)
	case want != "" && (err == nil || !strings.Contains(err.Error(), want)):
		t.Errorf("got %v, want an error with %q", err, want)
	}
}
