package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/internal/plugin/transfer"
	"copse.dev/copse/pkg/lifecycle"
)

// objectRef is an object in the output of -o. Its content, which may be a Secret's, is never printed.
type objectRef struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func refOf(object *unstructured.Unstructured) objectRef {
	return objectRef{object.GetAPIVersion(), object.GetKind(), object.GetNamespace(), object.GetName()}
}

// extReport is the output of -o for ext.
type extReport struct {
	DryRun  bool      `json:"dryRun"`
	Objects []outcome `json:"objects"`
}

type outcome struct {
	objectRef

	Succeeded bool   `json:"succeeded"`
	Message   string `json:"message"`
	// Codes are the error codes in the object's status.lastError.
	Codes []string `json:"codes,omitempty"`
}

// outcomes collects the outcomes of steps that run concurrently.
type outcomes struct {
	mu  sync.Mutex // guards all
	all []outcome
}

func (o *outcomes) add(object *unstructured.Unstructured, success string, err error) {
	result := outcome{objectRef: refOf(object), Succeeded: err == nil, Message: success}
	if err != nil {
		result.Message = err.Error()
	}
	if ended, ok := errors.AsType[*lifecycle.WaitError](err); ok {
		result.Codes = ended.Codes
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.all = append(o.all, result)
}

func (o *outcomes) sorted() []outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := append([]outcome{}, o.all...)
	slices.SortFunc(all, func(a, b outcome) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func failuresOf(results []lifecycle.Result) error {
	var failures []error
	for _, result := range results {
		if result.Err != nil {
			failures = append(failures, result.Err)
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %s failed:\n%w", len(failures), transfer.Count(len(results), "object"), errors.Join(failures...))
}

// restoreReport is the output of -o for restore.
type restoreReport struct {
	DryRun bool `json:"dryRun"`
	// Namespaces and Objects are all that the snapshot holds. Parents come first.
	Namespaces []string    `json:"namespaces"`
	Objects    []objectRef `json:"objects"`
	// Changed says whether this run wrote anything in the target. ChangedNamespaces and ChangedObjects say what.
	Changed           bool        `json:"changed"`
	ChangedNamespaces []string    `json:"changedNamespaces"`
	ChangedObjects    []objectRef `json:"changedObjects"`
}

func newRestoreReport(saved *snapshot.Snapshot, changes transfer.Changes, isDryRun bool) restoreReport {
	report := restoreReport{DryRun: isDryRun, Objects: []objectRef{}, Changed: !changes.IsEmpty(), ChangedNamespaces: []string{}, ChangedObjects: []objectRef{}}
	for _, namespace := range saved.Namespaces {
		report.Namespaces = append(report.Namespaces, namespace.Name)
		if changes.Namespaces.Has(namespace.Name) {
			report.ChangedNamespaces = append(report.ChangedNamespaces, namespace.Name)
		}
	}
	for _, object := range saved.Objects {
		report.Objects = append(report.Objects, refOf(object.Manifest))
		if changes.Objects.Has(snapshot.KeyOf(object.Manifest)) {
			report.ChangedObjects = append(report.ChangedObjects, refOf(object.Manifest))
		}
	}
	return report
}

// showChanges says how much of a snapshot this run wrote, unless that is all of it.
func showChanges(out *terminal, saved *snapshot.Snapshot, changes transfer.Changes) {
	switch {
	case changes.IsEmpty():
		out.line("Nothing changed in the target, which already had all of it.")
	case len(changes.Namespaces) < len(saved.Namespaces) || len(changes.Objects) < len(saved.Objects):
		out.line("Of those, this run changes %s and %s; the target already had the rest.",
			transfer.Count(len(changes.Namespaces), "namespace"), transfer.Count(len(changes.Objects), "object"))
	}
}

// transferReport is the output of -o for transfer.
type transferReport struct {
	restoreReport

	// Snapshot is the path of the snapshot file. It is empty for a dry run, which writes none.
	Snapshot      string `json:"snapshot,omitempty"`
	SourceDeleted bool   `json:"sourceDeleted"`
}

func summarizeSnapshot(saved *snapshot.Snapshot) string {
	return fmt.Sprintf("%s and %s (%d with extension state)",
		transfer.Count(len(saved.Namespaces), "namespace"), transfer.Count(len(saved.Objects), "object"), len(saved.Extensions()))
}

// listSnapshot prints the name of each namespace and object in a snapshot, for a dry run.
func listSnapshot(out *terminal, saved *snapshot.Snapshot) {
	for _, namespace := range saved.Namespaces {
		out.line("Namespace %s", namespace.Name)
	}
	for _, object := range saved.Objects {
		out.line("%s", objects.Name(object.Manifest))
	}
}
