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
		Short: "Check that Copse is installed correctly and is working",
		Long: `Check that Copse is installed correctly and is working. The command changes no object. A check
that you lack permission for is skipped, and does not fail the command. As a tenant, name one of
your namespaces with -n.

The command fails unless all of these are true:

  APIServices    Copse's APIServices are Available.
  Certificates   The CA bundle verifies the serving certificate. A warning starts 21 days before
                 either expires. If Copse did not issue the certificate, only the bundle is
                 checked, and the result is Skipped at best.
  API            Copse answers requests through kube-apiserver.
  Storage        Copse can read its etcd, the etcd has not lost data, and the HierarchyConfig is
                 not Stalled.
  Space          Copse's etcd accepts a write. A warning starts at 75% full, or when a member
                 does not answer.
  Counts         Copse keeps quota usage up to date. For up to 8 random quotas, the usage must
                 equal the command's own count, or change within 8 seconds. That count skips
                 measures, devices, namespaces and subtrees that need over 200 list requests.
  Admission      Copse's webhook refuses an invalid namespace in a dry run.
  Webhooks       Nothing else has changed Copse's webhook configuration or admission policies.
  Quotas         kube-apiserver calls Copse for every create that a Strict quota limits.
  Copies         An admission policy protects copies.

These checks only warn:

  Trees           A namespace or a quota is Stalled.
  Deletions       A namespace in a tree is stuck terminating.
  Replicas        Only one replica is ready, so Strict quotas refuse creates while it restarts.
  Discovery       Another APIService is down, so no namespace can finish deleting.
  Argo CD         An argocd-cm does not exclude Copse's views (docs/admin/gitops.md#argo-cd).
  Subnamespaces   A namespace has lost its Subnamespace (docs/admin/recover.md).

Space, Counts and Webhooks require permission to get selfchecks.tenancy.copse.dev.`,
		Example: `  kubectl copse doctor
  kubectl copse doctor -n team-a -o json
  kubectl copse doctor --print-claims | kubectl create -f -`,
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
			findings, err := takeAll(ctx, exams, logAdvice)
			if err != nil {
				return fmt.Errorf("running the checks: %w", err)
			}
			return showFindings(s.out, output, findings)
		}),
	}
	output.addFlag(command)
	claims.addFlag(command)
	return command
}

// takeAll runs the checks, several at a time. If the command is interrupted it returns an
// error and no findings, because a check that was cut short would look as if it had failed.
func takeAll(ctx context.Context, exams []exam, logAdvice string) ([]finding, error) {
	findings, _, err := readEach(ctx, exams, func(ctx context.Context, e exam) ([]finding, error) {
		found := e.take(ctx, logAdvice)
		return []finding{found}, ctx.Err()
	})
	return findings, err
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
		found = finding{Check: e.name, Result: resultSkipped, Message: "you lack permission for this check; ask a cluster admin to run it"}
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
		return withCure(fmt.Errorf("these checks failed: %s", strings.Join(failed, ", ")), "Fix the first failure first, because it may be the cause of the others.")
	}
	return nil
}

func (c *cluster) examineAPI(ctx context.Context) (string, error) {
	mine, err := c.copse.MyNamespaces().List(ctx, metav1.ListOptions{})
	return fmt.Sprintf("Copse answers requests; namespaces in trees that you can see: %d", len(mine.Items)), err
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
			return "Copse can read its etcd", nil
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
	return "Copse can read its etcd, and the HierarchyConfig is not Stalled", nil
}

// examineAdmission checks the webhook by dry-running a namespace that is its own parent, which only Copse refuses.
func (c *cluster) examineAdmission(ctx context.Context) (string, error) {
	name := "copse-doctor-" + rand.String(8)
	_, err := c.kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.ParentLabel: name}}},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil:
		return "", withCure(errors.New("trees and quotas are not enforced: in a dry run, a namespace that is its own parent was admitted"),
			"Check that the ValidatingWebhookConfiguration copse exists; Copse creates it. %s", readTheLog)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `copse.dev" denied the request`):
		return "Copse's webhook refused an invalid namespace in a dry run", nil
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
		return "a forged copy was refused in a dry run", nil
	}
	policies := c.kube.AdmissionregistrationV1()
	_, err = policies.ValidatingAdmissionPolicies().Get(ctx, copyGuardName, metav1.GetOptions{})
	if err == nil {
		_, err = policies.ValidatingAdmissionPolicyBindings().Get(ctx, copyGuardName, metav1.GetOptions{})
	}
	if forgery == nil && access.IsDenied(err) {
		return "", concern{withCure(errors.New("a forged copy was admitted in a dry run"), "This is expected only if you may create ConfigMaps in all namespaces. If you may not, tell a cluster admin.")}
	}
	return "the admission policy that protects copies exists, and so does its binding", err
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
		err = concern{withCure(errors.New("these are Stalled: "+conditions.FirstFew(stalled)), "To see why, run kubectl copse tree for a namespace, or kubectl describe quotausages for a quota.")}
	}
	return fmt.Sprintf("no namespace or quota is Stalled (namespaces checked: %d, quotas checked: %d)", len(views), len(usages)), err
}
