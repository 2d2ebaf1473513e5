package webhook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"

	"copse.dev/copse/internal/core/allow"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const copseUser = "copse"

// compiledPolicy is one of the real policies, as kube-apiserver compiles it.
type compiledPolicy struct {
	policy
	validation, message cel.ConditionEvaluator
}

// Kubernetes 1.34 takes new expressions only if 1.33 can run them too.
var compiledPolicies = sync.OnceValues(func() (all []compiledPolicy, err error) {
	for _, p := range allowPolicies(copseUser) {
		compiler, compilerErr := cel.NewCompositedCompiler(environment.MustBaseEnvSet(version.MajorMinor(1, 33)))
		if compilerErr != nil {
			return nil, compilerErr
		}
		var options cel.OptionalVariableDeclarations
		for _, variable := range p.spec.Variables {
			result := compiler.CompileAndStoreVariable(&validating.Variable{Name: *variable.Name, Expression: *variable.Expression}, options, environment.NewExpressions)
			if result.Error != nil {
				err = errors.Join(err, fmt.Errorf("%s, %s: %w", p.name, *variable.Name, result.Error))
			}
		}
		compile := func(expression cel.ExpressionAccessor) cel.ConditionEvaluator {
			evaluator := compiler.CompileCondition([]cel.ExpressionAccessor{expression}, options, environment.NewExpressions)
			err = errors.Join(append(evaluator.CompilationErrors(), err)...)
			return evaluator
		}
		only := p.spec.Validations[0]
		all = append(all, compiledPolicy{p,
			compile(&validating.ValidationCondition{Expression: *only.Expression}),
			compile(&validating.MessageExpressionCondition{MessageExpression: *only.MessageExpression}),
		})
	}
	return all, err
})

// lists are the annotations with which one namespace sets its lists.
type lists = map[allow.Name]string

// namespaceUnder returns the last namespace of a path. The levels are named level-0, level-1 and so on.
func namespaceUnder(levels ...lists) *corev1.Namespace {
	var all []v1alpha1.AllowList
	labels := map[string]string{allow.Label: allow.InForce}
	for i, level := range levels {
		labels[fmt.Sprint("level-", i, v1alpha1.DepthLabelSuffix)] = fmt.Sprint(len(levels) - 1 - i)
		annotations := map[string]string{}
		for name, text := range level {
			annotations[name.Key()] = text
		}
		all = append(all, allow.SetBy(fmt.Sprint("level-", i), annotations)...)
	}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: labels, Annotations: allow.Annotations(all)}}
}

type judgement struct {
	// refusal is empty if the write is admitted.
	refusal string
	// cost is that of the validation, in CEL's units.
	cost int64
}

// judge runs the policy of a type, such as deployments.apps, on a write. old is nil for a create.
func judge(ctx context.Context, namespace *corev1.Namespace, typeName string, object, old runtime.Object) (judgement, error) {
	return judgeAs(ctx, "tenant", namespace, typeName, object, old)
}

func judgeAs(ctx context.Context, username string, namespace *corev1.Namespace, typeName string, object, old runtime.Object) (judgement, error) {
	all, err := compiledPolicies()
	if err != nil {
		return judgement{}, err
	}
	resource := schema.ParseGroupResource(typeName).WithVersion("v1")
	at := slices.IndexFunc(all, func(p compiledPolicy) bool {
		for _, rule := range p.spec.MatchConstraints.ResourceRules {
			if rule.APIGroups[0] == resource.Group && slices.Contains(rule.Resources, resource.Resource) {
				return true
			}
		}
		return false
	})
	if at < 0 {
		return judgement{}, fmt.Errorf("no policy matches %s", typeName)
	}
	attributes := admission.NewAttributesRecord(object, old, schema.GroupVersionKind{}, namespace.Name, "x", resource, "", admission.Create, nil, false, &user.DefaultInfo{Name: username})
	versioned := &admission.VersionedAttributes{Attributes: attributes, VersionedObject: admission.NewLazyObject(object), VersionedOldObject: admission.NewLazyObject(old)}
	request := cel.CreateAdmissionRequest(attributes, metav1.GroupVersionResource(resource), metav1.GroupVersionKind{})
	passes, left, passesErr := all[at].validation.ForInput(ctx, versioned, request, cel.OptionalVariableBindings{}, namespace, celconfig.RuntimeCELCostBudget)
	message, _, messageErr := all[at].message.ForInput(ctx, versioned, request, cel.OptionalVariableBindings{}, namespace, left)
	if err := errors.Join(passesErr, messageErr); err != nil {
		return judgement{}, err
	}
	if err := errors.Join(passes[0].Error, message[0].Error); err != nil {
		return judgement{}, err
	}
	result := judgement{message[0].EvalResult.Value().(string), celconfig.RuntimeCELCostBudget - left}
	if passes[0].EvalResult.Value() != (result.refusal == "") {
		return result, fmt.Errorf("the validation gives %v, and the message %q", passes[0].EvalResult, result.refusal)
	}
	return result, nil
}
