package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

const (
	format = "copse-snapshot"
	// version is the latest. Version 2 adds listsAbove, and version 3 podSecurityAbove. A snapshot is written with the lowest version that can hold it.
	version = 3
)

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type file struct {
	header
	// Digest covers the content's values and not its layout, so line endings, indentation and key order may change.
	Digest  string          `json:"digest"`
	Content json.RawMessage `json:"content"`
}

func digestOf(content []byte) (string, error) {
	var values any
	if err := utiljson.Unmarshal(content, &values); err != nil {
		return "", err
	}
	canonical, err := json.Marshal(values)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(canonical)), err
}

// Encode returns the text of a snapshot file. It refuses any snapshot that Decode would refuse.
func (s *Snapshot) Encode() ([]byte, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	content, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	digest, err := digestOf(content)
	if err != nil {
		return nil, err
	}
	head := header{format, 1}
	switch top := s.Namespaces[0]; {
	case top.PodSecurityAbove != "":
		head.Version = 3
	case len(top.ListsAbove) > 0:
		head.Version = 2
	}
	text, err := json.MarshalIndent(file{head, digest, content}, "", " ")
	return append(text, '\n'), err
}

// Decode parses and validates the text of a snapshot file. Each error starts with name, which says where the text is from.
func Decode(name string, from io.Reader) (*Snapshot, error) {
	text, err := io.ReadAll(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read: %w", name, err)
	}
	saved, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	return saved, nil
}

func decode(text []byte) (*Snapshot, error) {
	const cure = "use an intact copy, or take the snapshot again"
	var head header
	switch err := json.NewDecoder(bytes.NewReader(text)).Decode(&head); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("is empty; " + cure)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("is truncated: it ends after %d bytes; %s", len(text), cure)
	case err != nil && bytes.Contains(text, []byte(format)):
		return nil, fmt.Errorf("is damaged or was edited: %w; %s", err, cure)
	case err != nil || head.Format != format:
		return nil, errors.New("is not a snapshot; give the JSON file that kubectl copse snapshot wrote")
	case head.Version > version:
		return nil, fmt.Errorf("has the newer format version %d, and this release reads up to %d; upgrade kubectl copse", head.Version, version)
	}
	var whole file
	if err := decodeStrictly(text, &whole); err != nil {
		return nil, fmt.Errorf("is damaged or was edited: %w; %s", err, cure)
	}
	if digest, err := digestOf(whole.Content); err != nil || digest != whole.Digest || whole.Version < 1 {
		return nil, errors.New("is damaged or was edited: it does not match its digest; " + cure)
	}
	saved := &Snapshot{}
	err := decodeStrictly(whole.Content, saved)
	if err == nil {
		err = saved.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("is not a valid snapshot: %w; %s", err, cure)
	}
	return saved, nil
}

func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is text after its end")
	}
	return nil
}

// Read reads and validates a snapshot file.
func Read(path string) (*Snapshot, error) {
	from, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	return Decode(path, from)
}

// Write atomically replaces a file with the snapshot, with mode 0600, and returns when the data is on the disk.
func (s *Snapshot) Write(path string) error {
	text, err := s.Encode()
	if err == nil {
		err = replace(path, text)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func replace(path string, text []byte) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	dir, prefix := filepath.Dir(path), "."+filepath.Base(path)+".partial-"
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		// A run that was killed may have left a partial file, which holds Secrets.
		if strings.HasPrefix(entry.Name(), prefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	partial, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return err
	}
	_, err = partial.Write(text)
	err = errors.Join(err, partial.Sync(), partial.Close())
	if err == nil {
		err = os.Rename(partial.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(partial.Name()))
	}
	if folder, err := os.Open(dir); err == nil {
		defer folder.Close()
		_ = folder.Sync() // not every system can sync a directory
	}
	return nil
}
