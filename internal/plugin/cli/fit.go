package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/fit"
	"copse.dev/copse/internal/plugin/release"
)

// fitReport is the output of kubectl copse fit with -o.
type fitReport struct {
	Answer fitAnswer `json:"answer"`
	fit.Verdict
}

type fitAnswer string

const (
	answerFits       fitAnswer = "Fits"
	answerFitsSoFar  fitAnswer = "FitsAsFarAsKnown"
	answerDoesNotFit fitAnswer = "DoesNotFit"
)

func newFit(s *session) *cobra.Command {
	var (
		output outputFormat
		files  resource.FilenameOptions
	)
	command := &cobra.Command{
		Use:   "fit -f FILE -n NAMESPACE",
		Short: "Check whether a release would fit in its quotas, before you apply it",
		Long: `Check whether manifests would fit in the TreeQuotas and ResourceQuotas of their namespaces.
The command changes and reserves nothing. It creates one pod of each workload as a dry run, to
see what webhooks add.

AT PEAK is the extra amount that the release needs during the rollout, and AFTERWARDS is the
extra amount once it is done. FREE includes what is guaranteed to the namespace. With -o json,
"answer" is one of these:

  Fits               The release fits. The exit code is 0.
  FitsAsFarAsKnown   What could be counted fits. The exit code is 0.
  DoesNotFit         A limit would be exceeded, or a pod does not state a limited resource.
                     The exit code is 1. A quota with the enforcement Warn never causes this.

Each object counts as itself, less the object that it replaces. Some kinds add more:

  Deployment    Its pods. A changed template adds a ReplicaSet and, in a rolling update, maxSurge
                more pods. A field that only the stored template has counts as a change.
  StatefulSet   Its pods, and the volume claims that do not exist yet.
  DaemonSet     A pod for each of its nodes, plus maxSurge.
  Job           The pods that run at once.
  CronJob       One run, and the successful Jobs that it keeps.
  Pod           LimitRange defaults, and the claims of ephemeral volumes.
  Service       Its load balancer, node ports, Endpoints and EndpointSlice.

Helm's install and upgrade hooks count one at a time, and other hooks are left out. Objects
that the release drops are not subtracted, because Helm deletes them last. The output lists
what could not be counted under "Not known": for example, what you may not read, copies, and
whatever an operator or an autoscaler adds.`,
		Example: `  kubectl copse fit -f shop.yaml -n shop
  kubectl copse fit -f manifests -R -n shop -o json
  helm template shop ./chart | kubectl copse fit -f - -n shop`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if len(files.Filenames) == 0 && files.Kustomize == "" {
				return usageError(command, errors.New("name the manifests with -f, or -f - for standard input"))
			}
			manifests, err := readManifests(&files)
			if err != nil {
				return err
			}
			return runFit(command.Context(), s, manifests, output)
		},
	}
	flags := command.Flags()
	flags.StringSliceVarP(&files.Filenames, "filename", "f", nil, "Read this file or folder, or - for standard input; may be repeated")
	flags.BoolVarP(&files.Recursive, "recursive", "R", false, "Also read the subfolders of a folder given with -f")
	flags.StringVarP(&files.Kustomize, "kustomize", "k", "", "Read this kustomization")
	utilruntime.Must(command.MarkFlagFilename("filename", "yaml", "yml", "json"))
	utilruntime.Must(command.MarkFlagDirname("kustomize"))
	output.addFlag(command)
	return command
}

func runFit(ctx context.Context, s *session, manifests []*unstructured.Unstructured, output outputFormat) error {
	c, err := s.cluster()
	if err != nil {
		return err
	}
	mapper, err := c.ToRESTMapper()
	if err != nil {
		return err
	}
	// The warnings of a dry run would be about pods that the user never wrote.
	quiet := rest.CopyConfig(c.config)
	quiet.WarningHandlerWithContext = rest.NoWarnings{}
	client, err := dynamic.NewForConfig(quiet)
	if err != nil {
		return err
	}
	verdict, err := release.Judge(ctx, release.Cluster{Client: client, Mapper: mapper, Namespace: c.namespace}, manifests)
	if err != nil {
		return err
	}
	report := newFitReport(verdict)
	if output == forPeople {
		report.show(s.out)
	} else if err := output.print(s.out, report); err != nil {
		return err
	}
	return report.failure()
}

func newFitReport(verdict fit.Verdict) fitReport {
	switch {
	case !verdict.Fits():
		return fitReport{answerDoesNotFit, verdict}
	case len(verdict.Unknown) > 0:
		return fitReport{answerFitsSoFar, verdict}
	}
	return fitReport{answerFits, verdict}
}

// failure returns an error that names each limit that would be passed, or nil.
func (r *fitReport) failure() error {
	if r.Answer != answerDoesNotFit {
		return nil
	}
	errs, onlyAtPeak := []error{errors.New("the release does not fit")}, len(r.Refusals) == 0
	for _, limit := range r.Limits {
		if limit.Refuses() {
			errs = append(errs, errors.New(describeExcess(&limit)))
			onlyAtPeak = onlyAtPeak && limit.FitsFinally
		}
	}
	for _, refusal := range r.Refusals {
		errs = append(errs, errors.New(refusal))
	}
	switch {
	case onlyAtPeak:
		return withCure(errors.Join(errs...), "The release would fit after the rollout, but pods would be refused during it. Lower maxSurge, use the strategy Recreate, or free some of the quota.")
	case len(r.Refusals) > 0:
		return withCure(errors.Join(errs...), "State those resources in each container, or give the namespace a LimitRange with defaults.")
	}
	return withCure(errors.Join(errs...), "Request less, free some of the quota, or have the quota raised. kubectl copse quota shows who uses it.")
}

func describeExcess(limit *fit.Limit) string {
	return fmt.Sprintf("%s of %s %s/%s would be exceeded by %s: the release needs %s, and %s of %s is free",
		limit.Name, limit.Kind, limit.Namespace, limit.Quota, &limit.Over, &limit.Peak, &limit.Free, &limit.Hard)
}

func (r *fitReport) show(out *terminal) {
	rows := [][]styled{heading("QUOTA", "LIMIT", "HARD", "FREE", "AT PEAK", "AFTERWARDS", "")}
	var notes []string
	for _, limit := range r.Limits {
		name, result := limit.Namespace+"/"+limit.Quota, green("ok")
		if limit.Kind != "TreeQuota" {
			name += " (" + limit.Kind + ")"
		}
		switch {
		case limit.Refuses():
			result = red("over by " + limit.Over.String())
		case !limit.Over.IsZero():
			result = yellow("over by " + limit.Over.String() + ", but the quota only warns")
		case limit.MayWait:
			result = yellow("ok, but may wait")
			notes = []string{"Pods count until they have terminated, so some new ones may be refused at first. Their controllers try again."}
		}
		rows = append(rows, []styled{plain(name), plain(limit.Name), plain(&limit.Hard), plain(&limit.Free), plain(&limit.Peak), plain(&limit.Final), result})
	}
	if len(r.Limits) > 0 {
		out.table("", rows)
		out.line("")
	}
	for _, note := range notes {
		out.line("%s", note)
	}
	if len(r.Unknown) > 0 {
		out.line("%s", bold("Not known:"))
	}
	for _, unknown := range r.Unknown {
		out.line("  %s", unknown)
	}
	switch {
	case r.Answer == answerFitsSoFar:
		out.line("%s", yellow("What could be counted fits. The items under \"Not known\" may need more."))
	case r.Answer == answerFits && len(r.Limits) == 0:
		out.line("%s It adds nothing that a quota limits.", green("The release fits."))
	case r.Answer == answerFits:
		out.line("%s", green("The release fits."))
	}
}
