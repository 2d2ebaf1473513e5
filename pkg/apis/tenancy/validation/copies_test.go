package validation

import "testing"

func TestValidateOverrides(t *testing.T) {
	of := func(entry, overrides string) string {
		return `{metadata: {name: config}, spec: {resources: [{` + entry + `, mode: Ignore, onConflict: Report, overrides: ` + overrides + `}]}}`
	}
	const secrets, path = "resource: secrets", "spec.resources[0].overrides"
	check(t, ValidateHierarchyConfig, cases{
		of(secrets, `[{subtree: a, mode: Propagate}, {subtree: b, onConflict: Overwrite}]`): "",
		of(secrets, `[{subtree: a}]`):                                                           path + "[0]: Required value",
		of(secrets, `[{mode: Remove}]`):                                                         path + "[0].subtree: Invalid value",
		of(secrets, `[{subtree: "team-*", mode: Remove}]`):                                      path + "[0].subtree: Invalid value",
		of(secrets, `[{subtree: a, mode: propagate}]`):                                          path + "[0].mode: Unsupported value",
		of(secrets, `[{subtree: a, onConflict: Keep}]`):                                         path + "[0].onConflict: Unsupported value",
		of(secrets, `[{subtree: a, mode: Remove}, {subtree: a, mode: Ignore}]`):                 path + "[1].subtree: Duplicate value",
		of(secrets, numbered(256, "{subtree: a%d, mode: Remove}")):                              "",
		of(secrets, numbered(257, "{subtree: a%d, mode: Remove}")):                              path + ": Too many",
		of("resource: pods", `[{subtree: a, mode: Propagate}]`):                                 path + "[0].mode: Invalid value",
		of("group: rbac.authorization.k8s.io, resource: roles", `[{subtree: a, mode: Remove}]`): "spec.resources[0]: Forbidden",
	})
}
