package certs

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/dynamic"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"copse.dev/copse/internal/cluster/watches"
	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/objects"
)

const (
	// ServiceName is the Service that the certificate is for.
	ServiceName = "copse"

	expiryCheck = time.Hour
	// trustDelay lets every replica and every kube-apiserver take up a step of a rotation.
	trustDelay = 10 * time.Second
)

// Certificate serves the certificate in the Secret, replaces it when it is due or
// unusable, and keeps the APIService's CA bundle in step. Every replica runs one,
// because no replica can be reached before this is done.
type Certificate struct {
	secrets    coreclient.SecretInterface
	host       dynamic.Interface
	dnsName    string
	apiService *watches.Cache[APIService]
	syncing    *work.Single
	// trusted is the Secret's version whose bundle the APIService has had since trustedSince. Only load and sync use them.
	trusted      string
	trustedSince time.Time

	mu        sync.Mutex // guards the rest
	served    secretData
	listeners []dynamiccertificates.Listener
}

// NewCertificate returns once there is a certificate to serve.
func NewCertificate(
	ctx context.Context, core coreclient.CoreV1Interface, host dynamic.Interface, manager *watches.Manager, namespace string,
) (*Certificate, error) {
	c := &Certificate{secrets: core.Secrets(namespace), host: host, dnsName: ServiceName + "." + namespace + ".svc"}
	if _, err := c.load(ctx); err != nil {
		return nil, err
	}
	c.syncing = work.NewSingle("serving_certificate", 0, c.sync)
	c.apiService = Watch(manager, c.syncing.Trigger)
	watches.Notify(manager, watches.Target{GroupResource: corev1.Resource("secrets"), Namespace: namespace, Name: objects.ServingSecretName}, c.syncing.Trigger)
	return c, nil
}

// Run follows the Secret and the APIService until ctx ends.
func (c *Certificate) Run(ctx context.Context) { c.syncing.Run(ctx) }

func (c *Certificate) sync(ctx context.Context) error {
	c.syncing.TriggerAfter(expiryCheck)
	secret, err := c.load(ctx)
	if err != nil {
		return err
	}
	held, bundle := c.apiService.Get(objects.Key{Name: Name}), base64.StdEncoding.EncodeToString(secretData(secret.Data).bundle())
	if held == nil || held.caBundle == bundle {
		if c.trusted != secret.ResourceVersion {
			c.trusted, c.trustedSince = secret.ResourceVersion, time.Now()
		}
		if secret.Data[otherCAKey] != nil {
			c.syncing.TriggerAfter(trustDelay - time.Since(c.trustedSince))
		}
		return nil
	}
	c.trusted = ""
	patch := fmt.Appendf(nil, `{"spec":{"caBundle":%q}}`, bundle)
	if _, err := c.host.Resource(objects.APIServices).Patch(ctx, Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("injecting the CA bundle into APIService %s: %w", Name, err)
	}
	return nil
}

// load takes the Secret through its next rotation step, if one is due, and serves the certificate that it then holds.
func (c *Certificate) load(ctx context.Context) (*corev1.Secret, error) {
	var secret *corev1.Secret
	lostRace := func(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }
	err := retry.OnError(retry.DefaultRetry, lostRace, func() (err error) {
		secret, err = c.ensure(ctx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("keeping the serving certificate in Secret %s: %w", objects.ServingSecretName, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	isNew := !bytes.Equal(c.served[corev1.TLSCertKey], secret.Data[corev1.TLSCertKey])
	c.served = secret.Data
	if isNew {
		for _, listener := range c.listeners {
			listener.Enqueue()
		}
	}
	return secret, nil
}

func (c *Certificate) ensure(ctx context.Context) (*corev1.Secret, error) {
	secret, err := c.secrets.Get(ctx, objects.ServingSecretName, metav1.GetOptions{})
	isMissing := apierrors.IsNotFound(err)
	if isMissing {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: objects.ServingSecretName}, Type: corev1.SecretTypeTLS}
	} else if err != nil {
		return nil, err
	}
	isTrusted := secret.ResourceVersion == c.trusted && time.Since(c.trustedSince) >= trustDelay
	next, err := advance(secret.Data, c.served, isTrusted, c.dnsName, time.Now())
	if err != nil || maps.EqualFunc(next, secret.Data, bytes.Equal) {
		return secret, err
	}
	secret.Data = next
	if isMissing {
		return c.secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	return c.secrets.Update(ctx, secret, metav1.UpdateOptions{})
}

// Name implements dynamiccertificates.CertKeyContentProvider.
func (c *Certificate) Name() string { return objects.ServingSecretName }

// CurrentCertKeyContent implements dynamiccertificates.CertKeyContentProvider.
func (c *Certificate) CurrentCertKeyContent() (cert, key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.served[corev1.TLSCertKey], c.served[corev1.TLSPrivateKeyKey]
}

// AddListener implements dynamiccertificates.CertKeyContentProvider.
func (c *Certificate) AddListener(listener dynamiccertificates.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, listener)
}
