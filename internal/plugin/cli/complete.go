package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/plugin/audit"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// completionTimeout keeps a cluster that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

// candidates lists the possible completions of an argument, given what is typed so far. After an error it returns none.
type candidates func(ctx context.Context, c *cluster, typed string) []string

// completeArguments returns a completion function that uses positions[i] for the argument at position i.
func (s *session) completeArguments(positions ...candidates) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		c, err := s.cluster()
		if err != nil || len(args) >= len(positions) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		matches := slices.DeleteFunc(positions[len(args)](ctx, c, typed), func(name string) bool {
			return !strings.HasPrefix(name, typed) || name != printable(name)
		})
		if slices.ContainsFunc(matches, func(name string) bool { return strings.HasSuffix(name, "/") }) {
			return matches, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlagFrom completes the value of a flag from the cluster, wherever the flag stands among the arguments.
func (s *session) completeFlagFrom(command *cobra.Command, name string, values candidates) {
	utilruntime.Must(command.RegisterFlagCompletionFunc(name, func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return s.completeArguments(values)(command, nil, typed)
	}))
}

// subjectNames lists the subjects that the RoleBindings in the namespace of -n name, both with and without their kind.
func subjectNames(ctx context.Context, c *cluster, _ string) []string {
	bindings, _ := c.roleBindingsIn(ctx, c.namespace, nil)
	names := sets.New[string]()
	for _, grant := range audit.Grants(audit.Scope{
		Ancestors: map[string]sets.Set[string]{c.namespace: nil}, Bindings: map[string][]rbacv1.RoleBinding{c.namespace: bindings},
	}) {
		names.Insert(grant.Subject.String(), grant.Subject.Name)
	}
	return sets.List(names)
}

// completeGetArguments completes TYPE[,TYPE...], TYPE NAME and TYPE/NAME.
func (s *session) completeGetArguments(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return s.completeArguments(func(ctx context.Context, c *cluster, typed string) []string {
		typeName, _, hasType := strings.Cut(typed, "/")
		switch {
		case hasType:
			return withPrefix(typeName+"/", c.namesInSubtree(ctx, typeName))
		case len(args) == 0:
			earlier := typed[:strings.LastIndex(typed, ",")+1]
			return withPrefix(earlier, append(typeNames(ctx, c, typed), "all"))
		case strings.Contains(args[0], "/"):
			return typesThenNames(ctx, c, typed)
		}
		return c.namesInSubtree(ctx, args[0])
	})(command, nil, typed)
}

func withPrefix(prefix string, names []string) []string {
	for i := range names {
		names[i] = prefix + names[i]
	}
	return names
}

// namesInSubtree lists the names that objects of a type have, in as much of the subtree as can be read in time.
func (c *cluster) namesInSubtree(ctx context.Context, typeName string) []string {
	resource, err := c.namespacedType(typeName)
	if err != nil {
		return nil
	}
	below, _ := c.subtree(ctx, c.namespace)
	found := make([][]string, len(below.names))
	// The only possible error is the timeout, and the names that were read by then are still useful.
	_ = forEach(ctx, below.names, func(ctx context.Context, i int) error {
		found[i] = c.names(ctx, resource, below.names[i])
		return nil
	})
	return sets.List(sets.New(slices.Concat(found...)...))
}

func myNamespaceNames(ctx context.Context, c *cluster, _ string) []string {
	mine, _ := c.forest(ctx)
	return mine.names
}

// allNamespaceNames lists every namespace or, for a tenant who may not do that, the tenant's own.
func allNamespaceNames(ctx context.Context, c *cluster, typed string) []string {
	if names := c.names(ctx, corev1.SchemeGroupVersion.WithResource("namespaces"), ""); len(names) > 0 {
		return names
	}
	return myNamespaceNames(ctx, c, typed)
}

// namesOf completes the objects of one of Copse's kinds.
func namesOf(resource string) candidates {
	return func(ctx context.Context, c *cluster, _ string) []string {
		return c.names(ctx, v1alpha1.SchemeGroupVersion.WithResource(resource), c.namespace)
	}
}

func (c *cluster) names(ctx context.Context, resource schema.GroupVersionResource, namespace string) (names []string) {
	client, err := c.metadataClient()
	if err != nil {
		return nil
	}
	list, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

func typeNames(_ context.Context, c *cluster, _ string) (names []string) {
	cached, err := c.ToDiscoveryClient()
	if err != nil {
		return nil
	}
	lists, _ := cached.ServerPreferredNamespacedResources() // some groups are better than none
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "list") {
				names = append(names, objectName(version.Group, resource.Name, ""))
			}
		}
	}
	slices.Sort(names)
	return names
}

// typesThenNames completes TYPE/NAME.
func typesThenNames(ctx context.Context, c *cluster, typed string) (names []string) {
	typeName, _, hasType := strings.Cut(typed, "/")
	if !hasType {
		for _, name := range typeNames(ctx, c, typed) {
			names = append(names, name+"/")
		}
	} else if resource, err := c.namespacedType(typeName); err == nil {
		for _, name := range c.names(ctx, resource, c.namespace) {
			names = append(names, typeName+"/"+name)
		}
	}
	return names
}
