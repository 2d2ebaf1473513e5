package conditions

import (
	"fmt"
	"strings"
)

// FirstFew joins the first five names with commas, and counts the rest.
func FirstFew(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
