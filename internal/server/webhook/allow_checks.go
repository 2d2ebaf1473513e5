package webhook

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1beta1 "k8s.io/api/networking/v1beta1"

	"copse.dev/copse/internal/core/allow"
)

// listCheck is the CEL with which one allow-list judges one type. In it, OBJECT stands for the new or the old object.
type listCheck struct {
	list allow.Name
	// values gives the strings in OBJECT that the list judges.
	values string
	// mayRefuse, if set, is a quick test that is false for most objects, which then cost nothing more.
	mayRefuse string
	// entries turns TEXT, which is a list as Copse writes it, into the entries that allows needs.
	entries string
	// allows says whether the value v is allowed by entries.
	allows string
	// describes words the value v for a refusal. The variable quoted is v, cut short and in quotes.
	describes string
}

// namesCheck is the check of a list whose entries are whole names. It never allows the empty name, for which a refusal says absent.
func namesCheck(list allow.Name, values, what, absent string) listCheck {
	return listCheck{
		list: list, values: values, entries: "TEXT.split(',')", allows: "v != '' && v in entries",
		describes: fmt.Sprintf("v == '' ? '%s' : 'the %s ' + quoted", absent, what),
	}
}

// mapEach is CEL that maps every item x of an optional list.
func mapEach(list, mapping string) string {
	return fmt.Sprintf("(has(%[1]s) ? %[1]s.map(x, %[2]s) : [])", list, mapping)
}

// classesOf is CEL for the class in an object's field and that in its old annotation. Controllers differ in which they prefer, so both are judged.
func classesOf(object, field, annotation string) string {
	return fmt.Sprintf("[?%[1]s.?spec.?%[2]s, ?%[1]s.?metadata.?annotations[?'%[3]s']]", object, field, annotation)
}

// orAbsent is CEL for a list of values, or for the empty name if there are none.
func orAbsent(values string) string {
	return fmt.Sprintf("(%[1]s.size() == 0 ? [''] : %[1]s)", values)
}

func podChecks(spec string) []listCheck {
	class := func(list allow.Name, field, what string) listCheck {
		check := namesCheck(list, fmt.Sprintf("has(%[1]s) ? [%[1]s] : []", field), what, "an empty "+what)
		check.mayRefuse = "has(" + field + ")"
		return check
	}
	tolerations := tolerationsCheck(fmt.Sprintf("%s + (has(%s.nodeName) ? ['%s' + %[2]s.nodeName] : [])", mapEach(spec+".tolerations", "x.?key.orValue('')"), spec, nodeNameMark))
	tolerations.mayRefuse = fmt.Sprintf("has(%[1]s.nodeName) || has(%[1]s.tolerations) && !%[1]s.tolerations.all(x, has(x.key) && x.key in %[2]s)", spec, automaticTolerations)
	return []listCheck{
		registriesCheck(spec), tolerations,
		class(allow.PriorityClasses, spec+".priorityClassName", "priority class"),
		class(allow.RuntimeClasses, spec+".runtimeClassName", "runtime class"),
	}
}

// podTemplate is CEL for a workload's pod template.
const podTemplate = "(request.resource.resource == 'cronjobs' ? OBJECT.spec.jobTemplate.spec.template : OBJECT.spec.template)"

// ephemeralClaims is CEL for the templates of the claims that each new pod of a workload gets.
var ephemeralClaims = mapEach(podTemplate+".spec.volumes", "has(x.ephemeral), x.ephemeral.volumeClaimTemplate")

// workloadChecks judge a workload's templates.
func workloadChecks() []listCheck {
	claims := fmt.Sprintf("(%s + (request.resource.resource == 'statefulsets' ? %s : []))", ephemeralClaims, mapEach("OBJECT.spec.volumeClaimTemplates", "x"))
	return append(podChecks(podTemplate+".spec"), claimTemplatesCheck(claims))
}

// rolloutChecks judge what a workload needs to replace a pod. That leaves out a StatefulSet's claims, which outlive its pods.
func rolloutChecks() []listCheck {
	return append(podChecks(podTemplate+".spec"), claimTemplatesCheck(ephemeralClaims))
}

// claimTemplatesCheck passes a template that names no class: the claim is judged when it has been given the default.
func claimTemplatesCheck(templates string) listCheck {
	return storageCheck(fmt.Sprintf("%[1]s.map(t, t.?spec.?storageClassName.hasValue(), t.spec.storageClassName) + "+
		"%[1]s.map(t, t.?metadata.?annotations[?'%[2]s'].hasValue(), t.metadata.annotations['%[2]s'])", templates, corev1.BetaStorageClassAnnotation))
}

// registriesCheck compares an image's repository with the entries. Both end in a slash, so that they match only at a path boundary.
// As for a container runtime, the first part of an image's name is a host if it is localhost or has a dot, a colon or a capital. Any other
// image is on Docker Hub, where a name of one part is under library. The patterns are fixed: no list is ever read as one.
func registriesCheck(spec string) listCheck {
	const (
		hasHost     = `v.matches('^(localhost|[^/]*[.:A-Z][^/]*)/')`
		isElsewhere = hasHost + ` && !v.startsWith('docker.io/') && !v.startsWith('index.docker.io/')`
		pathOnHub   = `(` + hasHost + ` ? v.substring(v.indexOf('/') + 1) : v).find('^[^:@]*')`
		repository  = isElsewhere + ` ? v.find('^[^/]*/[^:@]*') + '/' : ` +
			`[` + pathOnHub + `].map(path, (path.contains('/') ? 'docker.io/' : 'docker.io/library/') + path + '/')[0]`
	)
	return listCheck{
		list: allow.Registries,
		values: strings.Join([]string{
			spec + ".containers.map(x, x.image)",
			mapEach(spec+".initContainers", "x.image"),
			mapEach(spec+".ephemeralContainers", "x.image"),
			mapEach(spec+".volumes", "has(x.image) && has(x.image.reference), x.image.reference"),
		}, " + "),
		entries:   "(TEXT + '/').replace(',', '/,').split(',')",
		allows:    "!v.contains('/..') && [" + repository + "].exists(name, entries.exists(e, name.startsWith(e)))",
		describes: "'the image ' + quoted",
	}
}

// nodeNameMark starts the value for a pod that names its node, and so passes the scheduler and its taints by. No taint's key has this form.
const nodeNameMark = "nodeName="

// automaticTolerations is CEL for the keys of those that Kubernetes adds to every pod, or to every pod of a DaemonSet.
var automaticTolerations = "['" + strings.Join([]string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure,
	corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
}, "', '") + "']"

func tolerationsCheck(values string) listCheck {
	check := namesCheck(allow.Tolerations, values, "toleration of", "a toleration with no key, which tolerates every taint,")
	check.allows = fmt.Sprintf("v in %s || %s", automaticTolerations, check.allows)
	check.describes = fmt.Sprintf("v.startsWith('%s') ? 'naming a node (' + quoted + '), which bypasses its taints,' : %s", nodeNameMark, check.describes)
	return check
}

func storageCheck(values string) listCheck {
	return namesCheck(allow.StorageClasses, values, "storage class", "a claim with no storage class")
}

func claimChecks() []listCheck {
	return []listCheck{storageCheck(orAbsent(classesOf("OBJECT", "storageClassName", corev1.BetaStorageClassAnnotation)))}
}

// serviceChecks makes a value of each external address, so that a Service which is older than the list cannot take more of them.
func serviceChecks() []listCheck {
	return []listCheck{{
		list:      allow.ServiceTypes,
		values:    "[OBJECT.spec.type] + " + mapEach("OBJECT.spec.externalIPs", "'"+allow.ExternalIPs+"=' + x"),
		entries:   "TEXT.split(',')",
		allows:    "v.split('=')[0] in entries",
		describes: "(v.contains('=') ? 'the external address ' : 'the Service type ') + quoted",
	}}
}

// hostnamesCheck compares the ends of names. A caret marks the start of a name, so *.example.com becomes
// the ending .example.com, and shop.example.com the ending ^shop.example.com, which no longer name has.
func hostnamesCheck(values, absent string) listCheck {
	return listCheck{
		list: allow.Hostnames, values: values,
		entries:   "('^' + TEXT).replace(',', ',^').replace('^*', '').split(',')",
		allows:    "v != '' && ['^' + v].exists(name, entries.exists(e, name.endsWith(e)))",
		describes: fmt.Sprintf("v == '' ? '%s' : 'the host ' + quoted", absent),
	}
}

func ingressChecks() []listCheck {
	// CEL cannot flatten a list in Kubernetes 1.34, so the TLS hosts are joined and split. An entry with no hosts gives the empty name.
	tlsHosts := fmt.Sprintf("(OBJECT.spec.?tls.orValue([]).size() == 0 ? [] : %s.join(',').split(','))", mapEach("OBJECT.spec.tls", "has(x.hosts) ? x.hosts.map(h, string(h)).join(',') : ''"))
	hosts := mapEach("OBJECT.spec.rules", "x.?host.orValue('')") + " + " + tlsHosts + " + (has(OBJECT.spec.defaultBackend) ? [''] : [])"
	return []listCheck{
		hostnamesCheck(hosts, "a default backend, or a rule or TLS entry with no host, which stands for every host,"),
		namesCheck(allow.IngressClasses, orAbsent(classesOf("OBJECT", "ingressClassName", networkingv1beta1.AnnotationIngressClass)), "ingress class", "an Ingress with no class"),
	}
}

// routeChecks lets a route go without hostnames only if all its parents are Services, as in a mesh, where hostnames mean nothing.
func routeChecks() []listCheck {
	const (
		hostnames = "OBJECT.?spec.?hostnames.orValue([])"
		parents   = "OBJECT.?spec.?parentRefs.orValue([])"
		isMesh    = parents + ".size() > 0 && " + parents + ".all(p, p.?kind.orValue('') == 'Service')"
	)
	return []listCheck{hostnamesCheck(isMesh+" ? "+hostnames+" : "+orAbsent(hostnames), "a route with no hostnames, which stands for every host,")}
}
