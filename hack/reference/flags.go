package main

import (
	"strings"

	"github.com/spf13/pflag"

	"copse.dev/copse/internal/server"
)

func writeFlags(out *markdown) {
	out.paragraph("These are the flags that Copse adds to its server, `copse-apiserver`. " +
		"The Helm chart sets most of them from [its values](../../artifacts/deploy/chart/values.yaml), and takes the others in `extraArgs`.")

	var own, generic pflag.FlagSet
	own.SortFlags = true
	server.NewOptions().AddFlags(&own, &generic)
	var flags []*pflag.Flag
	own.VisitAll(func(flag *pflag.Flag) { flags = append(flags, flag) })
	writeServerFlags(out, flags...)

	out.paragraph("## Flags of every API server")
	out.paragraph("The server also has the flags of every Kubernetes API server, such as `--version` and `--logging-format`, which the chart sets to `json`. " +
		"`copse-apiserver --help` lists them all. These have a special meaning in Copse:")
	writeServerFlags(out, generic.Lookup("etcd-compaction-interval"), generic.Lookup("etcd-servers"),
		generic.Lookup("kubeconfig"), generic.Lookup("secure-port"), generic.Lookup("tls-cert-file"))
}

func writeServerFlags(out *markdown, flags ...*pflag.Flag) {
	var rows [][]string
	for _, flag := range flags {
		rows = append(rows, []string{"`--" + flag.Name + "`", serverFlagDefault(flag), escape(flag.Usage)})
	}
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
