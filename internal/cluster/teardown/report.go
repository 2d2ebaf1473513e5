package teardown

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	rules "copse.dev/copse/internal/core/teardown"
)

// Report is what one look at a namespace found.
type Report struct {
	// Objects are all that could be listed, apart from Events.
	Objects []rules.Object
	// Holders must go before the namespace does, in this order.
	Holders []Holder
	// Children names the Subnamespaces in the namespace. They must go first.
	Children []string
	// Forbidden are the types that the client may not list. Nothing is known of their objects.
	Forbidden []schema.GroupResource
	// Failed are the API groups and types that could not be read for any other reason.
	Failed []Failure
	// Asked is how many deletes the pass asked for.
	Asked int

	plan rules.Plan
}

// MayGo reports whether nothing holds the namespace, as far as the client has the right to see. A caller must make Forbidden known.
func (r Report) MayGo() bool { return len(r.Holders)+len(r.Children)+len(r.Failed) == 0 }

// Reasons says, one cause to a line, why the namespace may not go. It leaves out the holders that only wait for their turn.
func (r Report) Reasons() []string {
	var reasons []string
	for _, child := range r.Children {
		reasons = append(reasons, "it has the Subnamespace "+child)
	}
	for _, failure := range r.Failed {
		reasons = append(reasons, failure.String())
	}
	for _, holder := range r.Holders {
		if holder.IsDue {
			reasons = append(reasons, holder.String())
		}
	}
	return reasons
}

// Holder is an object that must go before its namespace does.
type Holder struct {
	rules.Object
	// Target is what is deleted so that the object goes: the object itself, or an owner that would make it again.
	Target rules.Object
	// IsDue is set if the object's wave has begun. Otherwise it waits for the holders before it.
	IsDue bool
	// LastError is the status.lastError of an extension object that is being deleted. It is read for the first few holders.
	LastError string
	// Refusal is the error of this pass's delete of the object, or of the owner that would make it again.
	Refusal error
}

// String names the object, its finalizers, and any error.
func (h Holder) String() string {
	text := h.Object.String()
	switch awaited := h.Awaited(); len(awaited) {
	case 0:
		text += " needs its deletion confirmed"
	case 1:
		text += " has the finalizer " + awaited[0]
	default:
		text += " has the finalizers " + strings.Join(awaited, ", ")
	}
	if h.LastError != "" {
		text += "; its last error: " + h.LastError
	}
	if h.Refusal != nil {
		text += "; the delete failed: " + h.Refusal.Error()
	}
	return text
}

// Failure is an API group or a type that could not be read.
type Failure struct {
	What string
	Err  error
}

func (f Failure) String() string { return f.What + " cannot be read: " + f.Err.Error() }
