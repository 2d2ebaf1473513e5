package main

import (
	"strings"

	"github.com/spf13/pflag"

	"copse.dev/copse/internal/server"
)

func writeFlags(out *markdown) {
	out.paragraph("These are the flags that Copse adds to its server, `copse-apiserver`. " +
		"The Helm chart sets most of them from [its values](../../artifacts/deploy/chart/values.yaml), and takes the others in `extraArgs`.")
	out.paragraph("The server also has the flags of every Kubernetes API server, such as `--etcd-servers`, `--secure-port` and `--tls-cert-file`, " +
		"which `copse-apiserver --help` lists.")

	var own, generic pflag.FlagSet
	own.SortFlags = true
	server.NewOptions().AddFlags(&own, &generic)
	var rows [][]string
	own.VisitAll(func(flag *pflag.Flag) {
		rows = append(rows, []string{"`--" + flag.Name + "`", serverFlagDefault(flag), escape(flag.Usage)})
	})
	out.table([]string{"Flag", "Default", "Meaning"}, rows)
}

// serverFlagDefault returns a flag's default as code. pflag writes a list as [a,b], which becomes `a`, `b`.
func serverFlagDefault(flag *pflag.Flag) string {
	value := strings.Trim(flag.DefValue, "[]")
	if value == "" {
		return "None"
	}
	return "`" + strings.ReplaceAll(value, ",", "`, `") + "`"
}
