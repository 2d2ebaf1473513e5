package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"

	"copse.dev/copse/internal/plugin/hnc"
)

// These are the types that the import reads from a cluster. safetyTypes decide whether it is safe to apply.
var (
	safetyTypes = []schema.GroupVersionResource{appsv1.SchemeGroupVersion.WithResource("deployments"), rbacv1.SchemeGroupVersion.WithResource("rolebindings")}
	hncTypes    = []schema.GroupVersionResource{
		hnc.GroupVersion.WithResource("hierarchyconfigurations"), hnc.GroupVersion.WithResource("subnamespaceanchors"),
		hnc.GroupVersion.WithResource("hncconfigurations"), hnc.GroupVersion.WithResource("hierarchicalresourcequotas"),
		corev1.SchemeGroupVersion.WithResource("namespaces"), rbacv1.SchemeGroupVersion.WithResource("roles"), rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
	}
)

type importOptions struct {
	files   resource.FilenameOptions
	applies bool
	local   bool
	dry     dryRun
	output  outputFormat

	// copiedTypes holds the served types that the plan propagates. It is set once the cluster has been read.
	copiedTypes map[schema.GroupResource]copiedType
}

func newImport(s *session) *cobra.Command {
	var o importOptions
	command := &cobra.Command{
		Use:   "hnc",
		Short: "Import the trees of the Hierarchical Namespace Controller",
		Long: `Import the trees of the Hierarchical Namespace Controller (HNC).

The command reads HNC's objects from the cluster or from files, and prints the equivalent
objects for Copse. It reports on standard error whatever has no equivalent.

The printed objects keep what is already set up in Copse. The command prints nothing if they
would make Copse copy an object that HNC did not copy because of a finalizer. It reads the
cluster for these checks even with -f, unless you give --local or have no cluster configured.

With --apply, it writes the objects to the cluster instead. HNC must be stopped first. Copse
adopts HNC's copies in place, and HNC's own objects stay unchanged. --apply also annotates the
objects that HNC did not copy because of a finalizer, so that Copse does not copy them either.

Read docs/admin/leave-hnc.md first. Deleting an anchor while HNC runs deletes its namespace.`,
		Example: `  kubectl copse import hnc > copse.yaml
  kubectl copse import hnc -f clusters/prod -R
  kubectl copse import hnc --apply --dry-run
  kubectl copse import hnc --apply`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return o.run(command.Context(), s) },
	}
	flags := command.Flags()
	flags.StringSliceVarP(&o.files.Filenames, "filename", "f", nil, "Read HNC's objects from this file or folder, or - for standard input, instead of the cluster")
	flags.BoolVarP(&o.files.Recursive, "recursive", "R", false, "Also read the folders within -f")
	flags.StringVarP(&o.files.Kustomize, "kustomize", "k", "", "Read HNC's objects from this kustomization instead of the cluster")
	flags.BoolVar(&o.applies, "apply", false, "Write to the cluster, and wait until Copse has taken over")
	flags.BoolVar(&o.local, "local", false, "With -f or -k, do not check the printed objects against the cluster")
	o.dry.addFlag(command)
	o.output.addFlag(command)

	parent := &cobra.Command{Use: "import hnc", Short: "Move to Copse from the Hierarchical Namespace Controller", Example: command.Example, Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			return usageError(command, errors.New("say what to import: hnc"))
		}}
	parent.AddCommand(command)
	return parent
}

func (o *importOptions) run(ctx context.Context, s *session) error {
	readsFiles := len(o.files.Filenames) > 0 || o.files.Kustomize != ""
	if o.local && (o.applies || !readsFiles) {
		return errors.New("--local needs -f or -k, and cannot be used with --apply")
	}
	state := &hnc.State{Complete: !readsFiles}
	if readsFiles {
		if err := o.readFiles(state, *s.flags.Namespace); err != nil {
			return withCure(err, "Correct the input. Nothing was written.")
		}
	}
	readsCluster, err := o.readsCluster(s, readsFiles)
	if err != nil {
		return err
	}
	if readsCluster {
		resources := safetyTypes
		if !readsFiles {
			resources = slices.Concat(hncTypes, safetyTypes)
		}
		if err := s.connected.readInto(ctx, state, resources); err != nil {
			return err
		}
	}
	plan, err := state.Translate()
	if err == nil && readsCluster {
		// Only the plan says which types are copied, so their objects are read now, and the plan is made again.
		o.copiedTypes, err = s.connected.readCopiedTypes(ctx, state, plan)
		if err != nil {
			return err
		}
		plan, err = state.Translate()
	}
	if errors.Is(err, hnc.ErrNothing) {
		return withCure(err, "Check the kubeconfig context, or the path that you gave to -f. Add -R to read subfolders.")
	} else if err != nil {
		return err
	}
	for _, note := range plan.Notes {
		if note.LosesAccess {
			s.warn("%s", note)
		} else {
			s.errOut.line("%s %s", bold("Note:"), note)
		}
	}
	if o.applies {
		return o.apply(ctx, s, plan)
	}
	return o.printIfSafe(ctx, s, plan, readsCluster)
}

// readsCluster reports whether the import reads a cluster and, if so, sets s.connected. It sends no request.
func (o *importOptions) readsCluster(s *session, readsFiles bool) (bool, error) {
	if o.local {
		return false, nil
	}
	c, err := s.cluster()
	if err != nil {
		return false, err
	}
	// Where no cluster is configured, client-go gives this address.
	isConfigured := c.config.Host != clientcmd.ClusterDefaults.Server
	return isConfigured || o.applies || !readsFiles, nil
}

func (o *importOptions) readFiles(state *hnc.State, defaultNamespace string) error {
	return resource.NewLocalBuilder().Unstructured().FilenameParam(false, &o.files).Flatten().Do().Visit(func(info *resource.Info, err error) error {
		if err != nil {
			return err
		}
		item := info.Object.(*unstructured.Unstructured)
		if item.GetNamespace() == "" && item.GetKind() != "HNCConfiguration" && item.GetKind() != "ClusterRole" {
			item.SetNamespace(defaultNamespace)
		}
		if err := state.Add(item); err != nil {
			return fmt.Errorf("%s: %w", info.Source, err)
		}
		return nil
	})
}

func (c *cluster) readInto(ctx context.Context, state *hnc.State, resources []schema.GroupVersionResource) error {
	for _, resource := range resources {
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return c.dynamic.Resource(resource).List(ctx, options)
		})
		err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error { return state.Add(item.(*unstructured.Unstructured)) })
		// A CRD that is not installed has no objects.
		if err != nil && !apierrors.IsNotFound(err) {
			return cannotList(resource.GroupResource(), err)
		}
	}
	return nil
}

// cannotList returns the error for a failed list. It does not wrap err, which diagnose would take for a sign of trouble with Copse.
func cannotList(resource schema.GroupResource, err error) error {
	return withCure(errors.New("listing "+resource.String()+": "+err.Error()), "The import reads the whole cluster: run it as a cluster admin, or on files with -f and --local.")
}
