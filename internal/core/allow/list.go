// Package allow reads, checks and combines allow-lists, and works out the keys that put them in force on a namespace.
// kube-apiserver enforces them, through the admission policies in server/webhook.
package allow

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

// Name says what a list is about.
type Name string

// These are the lists.
const (
	Hostnames       Name = "hostnames"
	IngressClasses  Name = "ingress-classes"
	PriorityClasses Name = "priority-classes"
	Registries      Name = "registries"
	RuntimeClasses  Name = "runtime-classes"
	ServiceTypes    Name = "service-types"
	StorageClasses  Name = "storage-classes"
	Tolerations     Name = "tolerations"
)

// Names has the names of all lists, sorted.
var Names = []Name{Hostnames, IngressClasses, PriorityClasses, Registries, RuntimeClasses, ServiceTypes, StorageClasses, Tolerations}

// ExternalIPs is the entry of service-types that lets a Service set spec.externalIPs.
const ExternalIPs = "ExternalIPs"

// The caps hold for each namespace alone, so that nothing which a tenant sets can stand in the way of an ancestor's list.
// They are low enough for the deepest tree: its lists fit in the 256 KiB of one namespace's annotations, and in CEL's cost limit.
const (
	// MaxEntries is how many entries one list may have.
	MaxEntries = 64
	// MaxBytes is how long the text of all the lists that one namespace sets may be.
	MaxBytes = 3 << 10
)

// Key returns the annotation with which a namespace sets the list.
func (n Name) Key() string { return v1alpha1.AllowAnnotationPrefix + string(n) }

// SetsAny reports whether a namespace with these annotations sets a list.
func SetsAny(annotations map[string]string) bool {
	return slices.ContainsFunc(Names, func(name Name) bool {
		_, isSet := annotations[name.Key()]
		return isSet
	})
}

// IsOwnKey reports whether a key has the form with which a namespace sets a list. The list's name may be unknown.
func IsOwnKey(key string) bool { return strings.HasPrefix(key, v1alpha1.AllowAnnotationPrefix) }

// NamesFor returns the lists that judge the objects of a type, sorted.
func NamesFor(resource schema.GroupResource) []Name {
	switch resource.String() {
	case "pods":
		return []Name{PriorityClasses, Registries, RuntimeClasses, Tolerations}
	case "replicationcontrollers", "daemonsets.apps", "deployments.apps", "replicasets.apps", "statefulsets.apps", "cronjobs.batch", "jobs.batch":
		return []Name{PriorityClasses, Registries, RuntimeClasses, StorageClasses, Tolerations}
	case "persistentvolumeclaims":
		return []Name{StorageClasses}
	case "services":
		return []Name{ServiceTypes}
	case "ingresses.networking.k8s.io":
		return []Name{Hostnames, IngressClasses}
	case "grpcroutes.gateway.networking.k8s.io", "httproutes.gateway.networking.k8s.io", "tlsroutes.gateway.networking.k8s.io":
		return []Name{Hostnames}
	}
	return nil
}

// Check returns what is wrong with the list that one annotation sets, or nil. key must pass IsOwnKey.
func Check(key, text string) error {
	name := Name(strings.TrimPrefix(key, v1alpha1.AllowAnnotationPrefix))
	if !slices.Contains(Names, name) {
		return fmt.Errorf("there is no allow-list named %q; the names are %s", name, strings.Trim(fmt.Sprint(Names), "[]"))
	}
	_, err := name.parse(text, MaxBytes)
	return err
}

// CheckSize refuses a namespace's annotations if its lists are too long together.
func CheckSize(annotations map[string]string) error {
	if size := Size(annotations); size > MaxBytes {
		return fmt.Errorf("the allow-lists of one namespace may have %d bytes together, and these have %d; use fewer and wider entries", MaxBytes, size)
	}
	return nil
}

// Size returns the length of the lists that a namespace sets.
func Size(annotations map[string]string) (size int) {
	for _, name := range Names {
		size += len(annotations[name.Key()])
	}
	return size
}

// CheckAll returns the first thing that is wrong with the lists that a namespace sets, or nil.
func CheckAll(annotations map[string]string) error {
	for _, name := range Names {
		if _, err := name.parse(annotations[name.Key()], MaxBytes); err != nil {
			return fmt.Errorf("%s: %w", name.Key(), err)
		}
	}
	return CheckSize(annotations)
}

// SetBy returns the lists that one namespace sets. The guard refuses a list that is malformed or too long, but one can be written
// while the guard is off. What cannot be used of it is left out, so that it allows less than was meant, and never more.
func SetBy(namespace string, annotations map[string]string) []v1alpha1.AllowList {
	var lists []v1alpha1.AllowList
	room := MaxBytes
	for _, name := range Names {
		text, isSet := annotations[name.Key()]
		if !isSet {
			continue
		}
		entries, _ := name.parse(text, room) // CheckAll reports the error
		room = max(0, room-len(text))
		lists = append(lists, v1alpha1.AllowList{Name: string(name), From: namespace, Entries: entries})
	}
	return lists
}

// parse returns a list's entries in their normal form, sorted. With an error, it still returns those that can be used.
func (n Name) parse(text string, room int) ([]string, error) {
	if len(text) > room {
		return []string{}, fmt.Errorf("the list has %d bytes, and the lists of one namespace may have %d together; use fewer and wider entries", len(text), MaxBytes)
	}
	var firstErr error
	found := map[string]bool{}
	for written := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		entry, err := n.normalize(written)
		if err == nil {
			found[entry] = true
		} else if firstErr == nil {
			firstErr = fmt.Errorf("%.100q %w", written, err)
		}
	}
	entries := slices.AppendSeq([]string{}, maps.Keys(found))
	slices.Sort(entries)
	if len(entries) > MaxEntries {
		return entries[:MaxEntries], fmt.Errorf("the list has %d entries, and may have %d; use fewer and wider ones", len(entries), MaxEntries)
	}
	return entries, firstErr
}

var serviceTypes = []string{
	string(corev1.ServiceTypeClusterIP), string(corev1.ServiceTypeNodePort), string(corev1.ServiceTypeLoadBalancer), string(corev1.ServiceTypeExternalName), ExternalIPs,
}

// normalize returns an entry as the policies compare it. An error completes a sentence that starts with the entry.
func (n Name) normalize(entry string) (string, error) {
	switch n {
	case Registries:
		return normalizeRegistry(entry)
	case Hostnames:
		entry = strings.ToLower(entry)
		if len(content.IsDNS1123Subdomain(strings.TrimPrefix(entry, "*."))) > 0 {
			return "", errors.New("is not a hostname; write one such as shop.example.com or *.example.com, and to allow all, remove the annotation")
		}
	case ServiceTypes:
		if !slices.Contains(serviceTypes, entry) {
			return "", fmt.Errorf("is not one of %s", strings.Join(serviceTypes, ", "))
		}
	case Tolerations:
		if len(content.IsLabelKey(entry)) > 0 {
			return "", errors.New("is not a taint's key; write one such as example.com/gpu, with no value, effect or wildcard")
		}
	default:
		// The old annotation for an Ingress's class also has values such as azure/application-gateway.
		isOldIngressClass := n == IngressClasses && len(content.IsLabelKey(entry)) == 0
		if !isOldIngressClass && len(content.IsDNS1123Subdomain(entry)) > 0 {
			return "", errors.New("is not a class's name; write whole names in lower case, with no wildcard")
		}
	}
	return entry, nil
}

var (
	registryHost = regexp.MustCompile(`^(\[[0-9a-f:]+\]|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)(:[0-9]{1,5})?$`)
	registryPath = regexp.MustCompile(`^(/[a-z0-9]([a-z0-9._-]*[a-z0-9])?)*$`)
)

func normalizeRegistry(entry string) (string, error) {
	entry = strings.TrimSuffix(entry, "/")
	host, _, _ := strings.Cut(entry, "/")
	path := entry[len(host):]
	host = strings.ToLower(host)
	switch {
	case !registryHost.MatchString(host) || !registryPath.MatchString(path):
		return "", errors.New("is not a registry or a path in one; write one such as ghcr.io/example, with no scheme, tag or wildcard")
	case host != "localhost" && !strings.ContainsAny(host, ".:"):
		return "", errors.New("does not start with a registry's host; on Docker Hub, write docker.io/library/NAME for an official image, or docker.io/OWNER")
	case host == "index.docker.io":
		host = "docker.io"
	}
	return host + path, nil
}
