package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"copse.dev/copse/internal/core/allow"
)

// findAllowLists finds the allow-lists that judge the object's type in its namespace. They may be why the object is absent.
func (q *inquiry) findAllowLists(context.Context) error {
	if q.view == nil {
		return nil
	}
	names := allow.NamesFor(q.resource.GroupResource())
	for _, list := range q.view.Status.Allowed {
		if slices.Contains(names, allow.Name(list.Name)) {
			q.Allowed = append(q.Allowed, list)
		}
	}
	return nil
}

func (e *explanation) showAllowLists(out *terminal) {
	if len(e.Allowed) == 0 {
		return
	}
	var rows [][]styled
	for _, list := range e.Allowed {
		rows = append(rows, []styled{plain(list.Name), plain("from " + list.From), plain(cmp.Or(strings.Join(list.Entries, ", "), "(none)"))})
	}
	out.line("")
	out.line("%s", bold("Must pass these allow-lists:"))
	out.table("  ", rows)
}
