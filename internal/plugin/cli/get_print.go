package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"
	kubectlget "k8s.io/kubectl/pkg/cmd/get"
)

const (
	asWideTable outputFormat = "wide"
	asNames     outputFormat = "name"
)

// getPrinter prints what get has read, in the format that its flags ask for.
type getPrinter struct {
	*getOptions
	out, errOut *terminal
	format      outputFormat
	// kubectl is kubectl's printer for the format. It writes to buffer, for custom columns by way of aligned.
	kubectl printers.ResourcePrinter
	buffer  bytes.Buffer
	aligned interface {
		io.Writer
		Flush() error
	}

	tables     map[*getQuery]*getTable
	hasPrinted bool
}

func newGetPrinter(s *session, o *getOptions) (*getPrinter, error) {
	if o.showsEvents && !o.watches {
		return nil, errors.New("--output-watch-events needs --watch")
	}
	kubectl, err := o.printFlags.ToPrinter()
	if err != nil {
		return nil, fmt.Errorf("--output cannot be %q: %w", *o.printFlags.OutputFormat, err)
	}
	p := &getPrinter{getOptions: o, out: s.out, errOut: s.errOut, format: outputFormat(*o.printFlags.OutputFormat), kubectl: kubectl, tables: map[*getQuery]*getTable{}}
	p.aligned = printers.GetNewTabWriter(&p.buffer)
	return p, nil
}

func (p *getPrinter) isTable() bool {
	_, isTable := p.kubectl.(*printers.HumanReadablePrinter)
	return isTable
}

// printResults prints the first list of each type.
func (p *getPrinter) printResults(results []getResult) error {
	var all []getItem
	for _, result := range results {
		items, err := p.sorted(result.items)
		if err != nil {
			return fmt.Errorf("--sort-by: %w", err)
		}
		all = append(all, items...)
		if p.isTable() {
			p.tables[result.query] = newGetTable(p.getOptions, result, len(results) > 1)
		}
		if p.watchesOnly || !p.watches && !p.isTable() {
			continue
		}
		if len(items) == 0 && !p.watches && !result.query.isFromCategory && len(result.query.names) == 0 {
			p.errOut.line("No %s found in the subtree.", result.query)
		}
		if len(items) > 0 && p.isTable() && p.hasPrinted && !*p.printFlags.NoHeaders {
			p.out.line("")
		}
		if err := p.printEach(result.query, items); err != nil {
			return err
		}
	}
	switch {
	case p.watches:
	case !p.isTable():
		return p.printTogether(results, all)
	case len(all) == 0 && slices.ContainsFunc(results, func(result getResult) bool { return result.query.isFromCategory }):
		p.errOut.line("No resources found in the subtree.")
	}
	return nil
}

func (p *getPrinter) sorted(items []getItem) ([]getItem, error) {
	field := *p.printFlags.HumanReadableFlags.SortBy
	if field == "" {
		return items, nil
	}
	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		objects[i] = item.Unstructured
	}
	sorter := kubectlget.NewRuntimeSorter(objects, field)
	if err := sorter.Sort(); err != nil {
		return nil, err
	}
	sorted := make([]getItem, len(items))
	for i := range items {
		sorted[i] = items[sorter.OriginalPosition(i)]
	}
	return sorted, nil
}

// printTogether prints a List or, as kubectl does, the one object that one name has found.
func (p *getPrinter) printTogether(results []getResult, items []getItem) error {
	first := results[0].query
	hasOneName := len(results) == 1 && len(first.names) == 1
	if p.format == asNames || hasOneName && len(items) <= 1 {
		return p.printEach(first, items)
	}
	if hasOneName && !p.isCustomColumns() {
		p.errOut.line("%s %d namespaces have an object of that name, so the output is a List.", yellow("Warning:"), len(items))
	}
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for _, item := range items {
		list.Items = append(list.Items, *p.objectOf(item))
	}
	return errors.Join(p.printObject(list), p.flush())
}

// printEach prints each item as a row, or as a document of its own.
func (p *getPrinter) printEach(query *getQuery, items []getItem) error {
	if len(items) == 0 {
		return nil
	}
	if p.isTable() {
		p.tables[query].print(p.out, items)
		p.hasPrinted = true
		return nil
	}
	for _, item := range items {
		var object runtime.Object = p.objectOf(item)
		if p.showsEvents {
			object = &metav1.WatchEvent{Type: string(item.event), Object: runtime.RawExtension{Object: object}}
		}
		if err := p.printObject(object); err != nil {
			return err
		}
	}
	return p.flush()
}

func (p *getPrinter) isDocument() bool { return p.format == asJSON || p.format == asYAML }

func (p *getPrinter) isCustomColumns() bool {
	_, isCustom := p.kubectl.(*kubectlget.CustomColumnsPrinter)
	return isCustom
}

func (p *getPrinter) objectOf(item getItem) *unstructured.Unstructured {
	if p.isDocument() && !p.printFlags.JSONYamlPrintFlags.ShowManagedFields {
		item.SetManagedFields(nil)
	}
	return item.Unstructured
}

func (p *getPrinter) printObject(object runtime.Object) error {
	defer func() { p.hasPrinted = true }()
	switch {
	case p.isDocument(): // kubectl's own JSON leaves some control characters bare
		if p.format == asYAML && p.hasPrinted {
			p.out.line("---")
		}
		if fields, isUnstructured := object.(runtime.Unstructured); isUnstructured {
			return p.format.print(p.out, fields.UnstructuredContent())
		}
		return p.format.print(p.out, object)
	case p.format == asNames: // a Role's name may hold a newline, which must not start another entry
		var name strings.Builder
		err := p.kubectl.PrintObj(object, &name)
		p.buffer.WriteString(printable(strings.TrimSuffix(name.String(), "\n")) + "\n")
		return err
	case p.isCustomColumns():
		return p.kubectl.PrintObj(object, p.aligned)
	}
	return p.kubectl.PrintObj(object, &p.buffer)
}

// flush writes what kubectl's printer has made, with control characters spelled out. Only a template's output to a pipe or a file stays exact.
func (p *getPrinter) flush() error {
	if err := p.aligned.Flush(); err != nil {
		return err
	}
	text := p.buffer.String()
	p.buffer.Reset()
	if p.isCustomColumns() || printers.IsTerminal(p.out.writer) {
		text = replaceUnprintable(text, func(r rune) string {
			if r == '\n' || r == '\t' {
				return string(r)
			}
			return printable(string(r))
		})
	}
	_, err := io.WriteString(p.out, text)
	return err
}
