// Package expr compiles and runs users' CEL over one object.
package expr

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/api/resource"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"
	"k8s.io/utils/lru"
)

// MaxLength is the most bytes that an expression may have.
const MaxLength = 1024

const (
	variable = "object"
	// costLimit is a hundredth of kube-apiserver's: a measure runs in admission, and a rule on each object that its check selects.
	costLimit = 10_000
	// assumedSize stands in for the length of each list, map and text in an estimate, as there is no schema to ask.
	assumedSize = 20
	// cachedPrograms bounds the cache at about 40 MB, since a long expression compiles to 80 KB.
	cachedPrograms = 512
)

var environments = sync.OnceValue(func() *environment.EnvSet {
	set, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions:        []cel.EnvOption{cel.Variable(variable, cel.DynType)},
	})
	utilruntime.Must(err)
	return set
})

// programs holds compiled expressions by their text.
var programs = lru.New(cachedPrograms)

// CheckAmount validates a new expression that must give a number or a quantity.
func CheckAmount(expression string) error {
	return check(expression, "a number or a quantity", cel.IntType, cel.UintType, cel.DoubleType, apiservercel.QuantityType)
}

// CheckRule validates a new expression that must give true or false.
func CheckRule(expression string) error { return check(expression, "true or false", cel.BoolType) }

func check(expression, wanted string, results ...*cel.Type) error {
	if len(expression) > MaxLength {
		return fmt.Errorf("it has %d characters, and the limit is %d", len(expression), MaxLength)
	}
	env := environments().NewExpressionsEnv()
	ast, err := compile(env, expression)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(append(results, cel.DynType), ast.OutputType().IsExactType) {
		return fmt.Errorf("the expression returns the type %s, but must return %s", ast.OutputType(), wanted)
	}
	cost, err := env.EstimateCost(ast, &library.CostEstimator{SizeEstimator: assumedSizes{}})
	if err != nil {
		return fmt.Errorf("its cost cannot be estimated: %w", err)
	}
	if cost.Max > costLimit {
		return fmt.Errorf("it would cost up to %d CEL cost units on lists of %d items, and the limit is %d; use fewer nested loops", cost.Max, assumedSize, costLimit)
	}
	// Building the program also compiles the expression's regular expressions, and so finds the invalid ones.
	if _, err := env.Program(ast); err != nil {
		return fmt.Errorf("it does not compile: %w", err)
	}
	return nil
}

func compile(env *cel.Env, expression string) (*cel.Ast, error) {
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		message, isUndeclared := strings.CutSuffix(issues.Errors()[0].Message, " (in container '')")
		if isUndeclared {
			message += "; start each path with object."
		}
		return nil, fmt.Errorf("it does not compile: %s", message)
	}
	return ast, nil
}

type assumedSizes struct{}

func (assumedSizes) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: assumedSize}
}

func (assumedSizes) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}

func run(expression string, object map[string]any) (ref.Val, error) {
	program, found := programs.Get(expression)
	if !found {
		env := environments().StoredExpressionsEnv()
		ast, err := compile(env, expression)
		if err == nil {
			program, err = env.Program(ast, cel.CostLimit(costLimit), cel.CustomDecoratorV2(meter))
		}
		if err != nil {
			return nil, err
		}
		programs.Add(expression, program)
	}
	result, _, err := program.(cel.Program).Eval(map[string]any{variable: object, effortVariable: new(int64)})
	return result, err
}

// Holds runs an expression that gives true or false.
func Holds(expression string, object map[string]any) (bool, error) {
	result, err := run(expression, object)
	if err != nil {
		return false, err
	}
	holds, isBool := result.Value().(bool)
	if !isBool {
		return false, fmt.Errorf("the expression returned the type %s, not true or false", result.Type().TypeName())
	}
	return holds, nil
}

// Amount runs an expression that gives a number or a quantity.
func Amount(expression string, object map[string]any) (resource.Quantity, error) {
	result, err := run(expression, object)
	if err != nil {
		return resource.Quantity{}, err
	}
	switch value := result.Value().(type) {
	case *resource.Quantity:
		return *value, nil
	case int64, uint64:
		return resource.ParseQuantity(fmt.Sprint(value))
	case float64:
		if !math.IsNaN(value) && !math.IsInf(value, 0) {
			return resource.ParseQuantity(strconv.FormatFloat(value, 'f', -1, 64))
		}
	}
	return resource.Quantity{}, fmt.Errorf("the expression returned a value of type %s that is not a finite number or a quantity; to convert text, use quantity()", result.Type().TypeName())
}
