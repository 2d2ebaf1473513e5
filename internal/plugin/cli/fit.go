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
		Short: "Say whether a release would fit in its quotas, before it is applied",
		Long: `Say whether a release would fit in its quotas, before it is applied.

It counts the manifests' objects, their pods with the surge of a rollout, and their claims,
less what they replace. It holds that against every TreeQuota above, and the namespace's
ResourceQuotas. It writes nothing, but tries one pod of each workload in a dry run.

It exits with 1 if a limit would be passed. Whatever it cannot work out, it lists.`,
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
	flags.BoolVarP(&files.Recursive, "recursive", "R", false, "Also read the folders within -f")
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
		return withCure(errors.Join(errs...), "It would fit once rolled out, but pods would be refused on the way. Lower maxSurge, use the strategy Recreate, or make room.")
	case len(r.Refusals) > 0:
		return withCure(errors.Join(errs...), "State those resources in each container, or give the namespace a LimitRange with defaults.")
	}
	return withCure(errors.Join(errs...), "Ask for less, make room, or have the quota raised. kubectl copse quota shows who uses it.")
}

func describeExcess(limit *fit.Limit) string {
	return fmt.Sprintf("%s of %s %s/%s would be passed by %s: the release needs %s, and %s of %s is free",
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
			result = yellow("over by " + limit.Over.String() + ", which only draws a warning")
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
		out.line("%s", yellow("What could be counted fits, but what is not known may change that."))
	case r.Answer == answerFits && len(r.Limits) == 0:
		out.line("%s It takes nothing more that a quota limits.", green("The release fits."))
	case r.Answer == answerFits:
		out.line("%s", green("The release fits."))
	}
}
