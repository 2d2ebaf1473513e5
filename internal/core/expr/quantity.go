package expr

import (
	"regexp"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/api/resource"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

// slowQuantity matches text such as 1e30000000, which costs one unit to parse and seconds to compare.
var slowQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|.{64}`)

// boundQuantities replaces the CEL library's quantity() and isQuantity() with versions that refuse what slowQuantity matches.
func boundQuantities(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, isCall := step.(interpreter.InterpretableCall)
	if !isCall || call.Function() != "quantity" && call.Function() != "isQuantity" {
		return step, nil
	}
	return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val {
		text, isText := args[0].Value().(string)
		if !isText {
			return types.NewErr("%s() takes text, and got a %s", call.Function(), args[0].Type().TypeName())
		}
		amount, isValid := parseQuantity(text)
		switch {
		case call.Function() == "isQuantity":
			return types.Bool(isValid)
		case !isValid:
			return types.NewErr("%.64q is not a quantity, such as 10, 500m or 8Gi", text)
		}
		return apiservercel.Quantity{Quantity: &amount}
	}), nil
}

func parseQuantity(text string) (amount resource.Quantity, isValid bool) {
	if slowQuantity.MatchString(text) {
		return amount, false
	}
	amount, err := resource.ParseQuantity(text)
	return amount, err == nil
}
