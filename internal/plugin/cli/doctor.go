package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// examTimeout bounds each check. It is longer than a webhook's timeout, so that the webhook's refusal is seen.
	examTimeout = 15 * time.Second

	copyGuardName = "copse-copies"
	// readTheLog is the advice for a caller who cannot find out Copse's namespace. Others get the kubectl logs command in its place.
	readTheLog = "Have a cluster admin read Copse's log."
)

type result string

const (
	resultOK      result = "OK"
	resultWarning result = "Warning"
	resultFailed  result = "Failed"
	// resultSkipped means that the caller lacks the rights for the check, or that it cannot be made in this cluster.
	resultSkipped result = "Skipped"
)

// finding is the outcome of one check, and part of the output of -o.
type finding struct {
	Check   string `json:"check"`
	Result  result `json:"result"`
	Message string `json:"message"`
	Cure    string `json:"cure,omitempty"`
}

// concern is an error that makes a check's result Warning rather than Failed.
type concern struct{ error }

func (c concern) Unwrap() error { return c.error }

// unknown is an error that makes a check's result Skipped. It says why the check could not be made.
type unknown struct{ error }

// exam is one of the doctor's checks. Its run function describes what it found to be healthy, or returns an error.
type exam struct {
	name string
	run  func(context.Context) (string, error)
}

func newDoctor(s *session) *cobra.Command {
	var output outputFormat
	var claims claimsFlag
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check Copse's APIServices, certificates, storage, counts and admission",
		Long: `Check Copse's APIServices, certificates, storage, counts and admission.

It also warns of a single replica under Strict quotas, of any other APIService that
is down, of an Argo CD that does not exclude Copse's views, and of a tree namespace
that has been terminating for long.

After a store is lost, it lists the namespaces whose Subnamespace is missing.
--print-claims prints the Subnamespaces that claim them, for kubectl create -f.

It changes no object: admission is tried with dry runs. A check that you lack the
rights for is skipped; as a tenant, name one of your namespaces with -n.`,
		Example: `  kubectl copse doctor
  kubectl copse doctor -n team-a -o json`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.withCluster(func(ctx context.Context, c *cluster, _ []string) error {
			if _, err := c.kube.Discovery().ServerVersion(); err != nil {
				return err
			}
			if err := c.reachCopse(ctx); errors.Is(err, errNotInstalled) {
				return err
			}
			if claims != "" {
				return claims.print(ctx, s, c, output)
			}
			logAdvice := c.logAdvice(ctx)
			exams := []exam{
				{"APIServices", c.examineAPIServices}, {"Certificates", c.examineCertificates}, {"API", c.examineAPI}, {"Storage", c.examineStorage},
				{"Space", c.examineSpace}, {"Counts", c.examineCounts},
				{"Admission", c.examineAdmission}, {"Webhooks", c.examineWebhooks}, {"Quotas", c.examineInterception}, {"Copies", c.examineCopyGuard}, {"Trees", c.examineTrees},
				{"Deletions", c.examineDeletions}, {"Replicas", c.examineReplicas}, {"Discovery", c.examineOtherAPIServices}, {"Argo CD", c.examineArgoCD},
				{"Subnamespaces", c.examineSubnamespaces},
			}
			findings, _, _ := readEach(ctx, exams, func(ctx context.Context, e exam) ([]finding, error) { return []finding{e.take(ctx, logAdvice)}, nil })
			return showFindings(s.out, output, findings)
		}),
	}
	output.addFlag(command)
	claims.addFlag(command)
	return command
}

func (e exam) take(ctx context.Context, logAdvice string) finding {
	ctx, cancel := context.WithTimeout(ctx, examTimeout)
	defer cancel()
	message, err := e.run(ctx)
	if err == nil {
		return finding{Check: e.name, Result: resultOK, Message: message}
	}
	if _, isUnknown := errors.AsType[unknown](err); isUnknown {
		return finding{Check: e.name, Result: resultSkipped, Message: err.Error()}
	}
	found := finding{Check: e.name, Result: resultFailed, Message: err.Error(), Cure: logAdvice}
	if known, ok := errors.AsType[curable](err); ok {
		found.Cure = strings.Replace(known.cure, readTheLog, logAdvice, 1)
	}
	if _, isConcern := errors.AsType[concern](err); isConcern {
		found.Result = resultWarning
	} else if access.IsDenied(err) {
		found = finding{Check: e.name, Result: resultSkipped, Message: "you lack the rights; a cluster admin has them"}
	}
	return found
}

func showFindings(out *terminal, output outputFormat, findings []finding) error {
	var rows [][]styled
	var failed []string
	for _, f := range findings {
		colour := map[result]func(any) styled{resultOK: green, resultWarning: yellow, resultFailed: red, resultSkipped: faint}[f.Result]
		rows = append(rows, []styled{colour(f.Result), bold(f.Check), plain(f.Message)})
		if f.Cure != "" {
			rows = append(rows, []styled{plain(""), plain(""), plain(f.Cure)})
		}
		if f.Result == resultFailed {
			failed = append(failed, f.Check)
		}
	}
	if output == forPeople {
		out.table("", rows)
	} else if err := output.print(out, map[string][]finding{"checks": findings}); err != nil {
		return err
	}
	if len(failed) > 0 {
		return withCure(fmt.Errorf("these checks failed: %s", strings.Join(failed, ", ")), "Begin with the first: the others may follow from it.")
	}
	return nil
}

func (c *cluster) examineAPI(ctx context.Context) (string, error) {
	mine, err := c.copse.MyNamespaces().List(ctx, metav1.ListOptions{})
	return fmt.Sprintf("Copse answers; tree namespaces that you may see: %d", len(mine.Items)), err
}

// examineStorage checks that Copse can read its etcd. It uses gets, because no cache answers those.
func (c *cluster) examineStorage(ctx context.Context) (string, error) {
	// A store that was lost or set back can still be read, but Copse then withholds its views, and says why.
	if _, err := c.effectiveConfigs(ctx, c.namespace); apierrors.IsServiceUnavailable(err) {
		return "", err
	}
	config, err := c.copse.HierarchyConfigs().Get(ctx, v1alpha1.HierarchyConfigName, metav1.GetOptions{})
	if access.IsDenied(err) {
		_, err = c.copse.Subnamespaces(c.namespace).Get(ctx, "copse-doctor", metav1.GetOptions{})
		if err == nil || apierrors.IsNotFound(err) {
			return "Copse reads its etcd", nil
		}
	}
	if err != nil {
		return "", withCure(err, "Check Copse's etcd, or its volume. %s", readTheLog)
	}
	if verdict := stateOf(config.Status.Progress); verdict.Condition == v1alpha1.ConditionStalled {
		err := withCure(fmt.Errorf("the HierarchyConfig is Stalled: %s: %s", verdict.Reason, verdict.Message), "See kubectl get hierarchyconfig config -o yaml.")
		if verdict.Reason == objects.ReasonTypeNotFound {
			return "", concern{err}
		}
		return "", err
	}
	return "Copse reads its etcd, and the HierarchyConfig is not Stalled", nil
}

// examineAdmission checks the webhook by dry-running a namespace that is its own parent, which only Copse refuses.
func (c *cluster) examineAdmission(ctx context.Context) (string, error) {
	name := "copse-doctor-" + rand.String(8)
	_, err := c.kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: name}}},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil:
		return "", withCure(errors.New("a dry run of a namespace that is its own parent was admitted, so trees and quotas are not enforced"),
			"Copse's leader writes the ValidatingWebhookConfiguration copse. %s", readTheLog)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `copse.dev" denied the request`):
		return "a dry run of a bad namespace reached Copse, and was refused", nil
	}
	return "", err
}

// examineCopyGuard dry-runs a forged copy. The guard lets cluster admins pass, so for them it checks that the admission policy is bound.
func (c *cluster) examineCopyGuard(ctx context.Context) (string, error) {
	forged := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "copse-doctor-", Labels: map[string]string{v1alpha1.InheritedFromLabel: "copse-doctor"}}}
	quiet, err := coreclient.NewForConfig(c.configWithoutWarnings())
	if err != nil {
		return "", err
	}
	_, forgery := quiet.ConfigMaps(c.namespace).Create(ctx, forged, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if forgery != nil && strings.Contains(forgery.Error(), copyGuardName) {
		return "a dry run of a forged copy was refused", nil
	}
	policies := c.kube.AdmissionregistrationV1()
	_, err = policies.ValidatingAdmissionPolicies().Get(ctx, copyGuardName, metav1.GetOptions{})
	if err == nil {
		_, err = policies.ValidatingAdmissionPolicyBindings().Get(ctx, copyGuardName, metav1.GetOptions{})
	}
	if forgery == nil && access.IsDenied(err) {
		return "", concern{withCure(errors.New("a dry run of a forged copy was admitted"), "That is right only if you may create ConfigMaps cluster-wide. Otherwise tell a cluster admin.")}
	}
	return "the admission policy that guards copies is bound", err
}

func (c *cluster) examineTrees(ctx context.Context) (string, error) {
	views, err := readEverywhereOr(ctx, []string{c.namespace}, c.effectiveConfigs)
	if err != nil {
		return "", err
	}
	if len(views) == 0 {
		if _, err := c.effectiveConfigs(ctx, c.namespace); err != nil {
			return "", err
		}
	}
	usages, err := readEverywhereOr(ctx, []string{c.namespace}, c.quotaUsages)
	var stalled []string
	note := func(name string, status v1alpha1.Progress) {
		if verdict := stateOf(status); verdict.Condition == v1alpha1.ConditionStalled {
			stalled = append(stalled, name+" ("+verdict.Reason+")")
		}
	}
	for _, view := range views {
		note(view.Name, view.Status.Progress)
	}
	for _, usage := range usages {
		note("quota "+usage.Namespace+"/"+usage.Name, usage.Status.Progress)
	}
	if err == nil && len(stalled) > 0 {
		err = concern{withCure(errors.New("these are Stalled: "+conditions.FirstFew(stalled)), "kubectl copse tree and kubectl describe quotausages say why.")}
	}
	return fmt.Sprintf("nothing is Stalled among the namespaces (%d) and quotas (%d) that were read", len(views), len(usages)), err
}
