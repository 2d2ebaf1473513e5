package cli

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"copse.dev/copse/internal/core/objects"
)

// extSelection holds the flags that select the objects of an ext step.
type extSelection struct {
	selector           string
	all, allNamespaces bool
}

// parse turns TYPE[/NAME] and the flags into an object reference and a label selector. For a bulk call the reference has no name.
func (e extSelection) parse(c *cluster, argument string, mustBeExplicit bool) (*unstructured.Unstructured, labels.Selector, error) {
	typeName, name, isNamed := strings.Cut(argument, "/")
	selector, err := labels.Parse(e.selector)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("--selector: %w", err)
	case typeName == "" || isNamed && (name == "" || strings.Contains(name, "/")):
		return nil, nil, fmt.Errorf("%q is not TYPE or TYPE/NAME", argument)
	case isNamed && e != extSelection{}:
		return nil, nil, errors.New("a name cannot be given together with -l, --all or -A")
	case !isNamed && mustBeExplicit && selector.Empty() && !e.all:
		return nil, nil, fmt.Errorf("say which %s: give TYPE/NAME, -l or --all", typeName)
	}
	mapping, err := c.mappingOf(typeName)
	if err != nil {
		return nil, nil, err
	}
	ref := objects.Ref(mapping.GroupVersionKind, c.namespace, name)
	if e.allNamespaces || mapping.Scope.Name() == meta.RESTScopeNameRoot {
		ref.SetNamespace("")
	}
	return ref, selector, nil
}

// selectedNothing returns the error for an empty selection. For a step that takes objects away (migrate, delete), it only warns.
func (s *session) selectedNothing(kind string, takesAway bool) error {
	none := fmt.Errorf("no %s was selected", kind)
	if !takesAway {
		return withCure(none, "Check -n and -l.")
	}
	s.warn("%s", none)
	return nil
}
