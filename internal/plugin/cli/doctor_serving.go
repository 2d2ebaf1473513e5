package cli

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	certutil "k8s.io/client-go/util/cert"

	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
)

// expiryNotice is how long before a certificate's expiry the doctor warns. Copse renews earlier than that.
const expiryNotice = 21 * 24 * time.Hour

// certManagerAnnotation, on an APIService, has cert-manager fill in spec.caBundle.
const certManagerAnnotation = "cert-manager.io/inject-ca-from"

// registration is what the plugin reads of an APIService.
type registration struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Service  corev1.ObjectReference `json:"service"`
		CABundle []byte                 `json:"caBundle"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

func (r registration) isCopses() bool { return strings.HasSuffix(r.Name, ".copse.dev") }

func (c *cluster) allAPIServices(ctx context.Context) ([]registration, error) {
	list, err := c.dynamic.Resource(objects.APIServices).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	all := make([]registration, len(list.Items))
	for i, item := range list.Items {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &all[i]); err != nil {
			return nil, fmt.Errorf("reading APIService %s: %w", item.GetName(), err)
		}
	}
	return all, nil
}

// apiServices returns Copse's own APIServices.
func (c *cluster) apiServices(ctx context.Context) ([]registration, error) {
	all, err := c.allAPIServices(ctx)
	if err != nil {
		return nil, err
	}
	ours := slices.DeleteFunc(all, func(service registration) bool { return !service.isCopses() })
	if len(ours) == 0 {
		return nil, errNotInstalled
	}
	return ours, nil
}

func (c *cluster) logAdvice(ctx context.Context) string {
	ours, err := c.apiServices(ctx)
	if err != nil {
		return readTheLog
	}
	return fmt.Sprintf("Read Copse's log: kubectl logs -n %s deployment/copse.", ours[0].Spec.Service.Namespace)
}

func (c *cluster) examineAPIServices(ctx context.Context) (string, error) {
	ours, err := c.apiServices(ctx)
	var names []string
	for _, service := range ours {
		if available := meta.FindStatusCondition(service.Status.Conditions, "Available"); available == nil {
			return "", fmt.Errorf("kube-apiserver has not yet checked whether %s is available", service.Name)
		} else if available.Status != metav1.ConditionTrue {
			return "", withCure(fmt.Errorf("%s is not available: %s: %s", service.Name, available.Reason, available.Message),
				"See kubectl get pods,endpointslices -n %s. Until Copse is back, no namespace finishes deleting. In an emergency, run kubectl delete apiservice %s.",
				service.Spec.Service.Namespace, service.Name)
		}
		names = append(names, service.Name)
	}
	return "available: " + strings.Join(names, ", "), err
}

// examineOtherAPIServices warns of other programs' APIServices that are down. Kubernetes
// finishes deleting a namespace only once it has discovered every type that might lie in it.
func (c *cluster) examineOtherAPIServices(ctx context.Context) (string, error) {
	all, err := c.allAPIServices(ctx)
	if err != nil {
		return "", err
	}
	var down []string
	for _, service := range all {
		available := meta.FindStatusCondition(service.Status.Conditions, "Available")
		if !service.isCopses() && available != nil && available.Status != metav1.ConditionTrue {
			down = append(down, service.Name+" ("+available.Reason+")")
		}
	}
	if len(down) > 0 {
		return "", concern{withCure(errors.New("no namespace finishes deleting while these APIServices are down: "+conditions.FirstFew(down)),
			"Restart the server behind each APIService. If a server was removed for good, run kubectl delete apiservice NAME.")}
	}
	return "no other APIService is down", nil
}

func (c *cluster) examineCertificates(ctx context.Context) (string, error) {
	ours, err := c.apiServices(ctx)
	if err != nil {
		return "", err
	}
	var expiries []time.Time
	var isBundleOnly bool
	for _, service := range ours {
		chain, err := c.issuedChain(ctx, service)
		if err != nil {
			return "", err
		}
		namespace := service.Spec.Service.Namespace
		cure := fmt.Sprintf("To make a running Copse issue a new certificate, run kubectl delete secret %s -n %s.", objects.ServingSecretName, namespace)
		if len(chain) == 0 {
			isBundleOnly = true
			cure = "If the serving certificate is your own or cert-manager's, renew its CA and put that CA in spec.caBundle."
		}
		expiry, err := verifyServing(service.Spec.CABundle, chain, service.Spec.Service.Name+"."+namespace+".svc", time.Now())
		if err != nil {
			return "", withCure(fmt.Errorf("%s: %w", service.Name, err), "%s Check that no deployment tool resets spec.caBundle.", cure)
		}
		expiries = append(expiries, expiry)
	}
	until := slices.MinFunc(expiries, time.Time.Compare).Format(time.DateOnly)
	if isBundleOnly {
		return "", unknown{fmt.Errorf("this check cannot read a serving certificate that Copse did not issue, so check its expiry yourself; spec.caBundle expires on %s", until)}
	}
	return "valid until " + until, nil
}

// issuedChain returns the serving certificate that Copse has issued for itself, or nil if the certificate is the admin's or cert-manager's.
func (c *cluster) issuedChain(ctx context.Context, service registration) ([]byte, error) {
	if service.Annotations[certManagerAnnotation] != "" {
		return nil, nil // Copse's Secret may be left from before the change to cert-manager
	}
	secret, err := c.kube.CoreV1().Secrets(service.Spec.Service.Namespace).Get(ctx, objects.ServingSecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return secret.Data[corev1.TLSCertKey], nil
}

// verifyServing checks a CA bundle, and verifies the serving chain against it if there is one. It returns the time at which trust expires.
func verifyServing(bundle, chain []byte, dnsName string, now time.Time) (expiry time.Time, err error) {
	authorities, err := certutil.ParseCertsPEM(bundle)
	if err != nil {
		return expiry, fmt.Errorf("spec.caBundle: %w", err)
	}
	byExpiry := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	expiry = slices.MaxFunc(authorities, byExpiry).NotAfter
	if len(chain) > 0 {
		served, err := certutil.ParseCertsPEM(chain)
		if err != nil {
			return expiry, fmt.Errorf("the serving certificate: %w", err)
		}
		options := x509.VerifyOptions{DNSName: dnsName, CurrentTime: now, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AppendCertsFromPEM(bundle)
		options.Intermediates.AppendCertsFromPEM(chain)
		verified, err := served[0].Verify(options)
		if err != nil {
			return expiry, fmt.Errorf("the serving certificate cannot be verified with spec.caBundle: %w", err)
		}
		expiry = slices.MinFunc(verified[0], byExpiry).NotAfter
	}
	switch {
	case expiry.Before(now):
		return expiry, fmt.Errorf("spec.caBundle expired on %s", expiry.Format(time.DateOnly))
	case expiry.Before(now.Add(expiryNotice)) && len(chain) == 0:
		return expiry, concern{fmt.Errorf("spec.caBundle expires on %s", expiry.Format(time.DateOnly))}
	case expiry.Before(now.Add(expiryNotice)):
		return expiry, concern{fmt.Errorf("the serving certificate or its CA expires on %s", expiry.Format(time.DateOnly))}
	}
	return expiry, nil
}

// examineWebhooks asks Copse whether its webhook configuration and admission policies are as it writes them.
func (c *cluster) examineWebhooks(ctx context.Context) (string, error) {
	return c.selfCheck(ctx, objects.SelfCheckWebhooks)
}
