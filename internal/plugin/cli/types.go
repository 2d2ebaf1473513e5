package cli

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// mappingOf resolves a plural, a short name or a kind, with or without its group, as kubectl does.
func (c *cluster) mappingOf(name string) (*meta.RESTMapping, error) {
	mapper, err := c.ToRESTMapper()
	if err != nil {
		return nil, err
	}
	versioned, unversioned := schema.ParseResourceArg(strings.ToLower(name))
	var kind schema.GroupVersionKind
	if versioned != nil {
		kind, _ = mapper.KindFor(*versioned) // the second word may be part of the group
	}
	if kind.Empty() {
		kind, err = mapper.KindFor(unversioned.WithVersion(""))
		if meta.IsNoMatchError(err) || name == "" {
			return nil, withCure(fmt.Errorf("the cluster has no type %q", name), "kubectl api-resources lists the types.")
		} else if err != nil {
			return nil, err
		}
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

func (c *cluster) namespacedMapping(name string) (*meta.RESTMapping, error) {
	mapping, err := c.mappingOf(name)
	if err == nil && mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		return nil, inNoNamespace(mapping.Resource.GroupResource().String())
	}
	return mapping, err
}

func inNoNamespace(types string) error {
	return withCure(errors.New(types+" are cluster-scoped, so they are not part of any tree"), "Use kubectl get, or kubectl copse tree for namespaces.")
}

func (c *cluster) namespacedType(name string) (resource schema.GroupVersionResource, err error) {
	mapping, err := c.namespacedMapping(name)
	if err != nil {
		return resource, err
	}
	return mapping.Resource, nil
}
