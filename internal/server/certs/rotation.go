package certs

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
)

const (
	certificateLife = 365 * 24 * time.Hour
	renewBefore     = 60 * 24 * time.Hour

	caKey = corev1.ServiceAccountRootCAKey
	// The Secret has these only during a rotation. The other CA is first the next one, and then the former.
	nextCertKey, nextKeyKey, otherCAKey = "next.crt", "next.key", "other-ca.crt"
)

// secretData is the content of the Secret.
type secretData map[string][]byte

// bundle returns the CA certificates that kube-apiserver must trust.
func (d secretData) bundle() []byte { return slices.Concat(d[caKey], d[otherCAKey]) }

func (d secretData) serving() secretData {
	return secretData{corev1.TLSCertKey: d[corev1.TLSCertKey], corev1.TLSPrivateKeyKey: d[corev1.TLSPrivateKeyKey], caKey: d[caKey]}
}

func (d secretData) next() secretData {
	return secretData{corev1.TLSCertKey: d[nextCertKey], corev1.TLSPrivateKeyKey: d[nextKeyKey], caKey: d[otherCAKey]}
}

// isValidAt reports whether kube-apiserver, given the CA, would accept the certificate.
func (d secretData) isValidAt(moment time.Time, dnsName string) bool {
	pair, err := tls.X509KeyPair(d[corev1.TLSCertKey], d[corev1.TLSPrivateKeyKey])
	if err != nil {
		return false
	}
	options := x509.VerifyOptions{DNSName: dnsName, CurrentTime: moment, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(d[caKey])
	options.Intermediates.AppendCertsFromPEM(d[corev1.TLSCertKey])
	_, err = pair.Leaf.Verify(options)
	return err == nil
}

// advance gives the Secret's next content. A rotation trusts the next CA, then serves the next certificate,
// then drops the former CA, each once the step before has settled. So what any replica serves is always trusted.
// served is what this replica serves now. If the Secret was deleted or damaged, the rotation starts from that.
func advance(stored, served secretData, isTrusted bool, dnsName string, now time.Time) (secretData, error) {
	isStaged := stored.next().isValidAt(now, dnsName)
	switch isValid := stored.isValidAt(now, dnsName); {
	case !isValid && served.isValidAt(now, dnsName):
		return stage(served, dnsName)
	case !isValid:
		return issue(dnsName)
	case stored[otherCAKey] != nil && !isTrusted:
		return stored, nil
	case isStaged:
		promoted := stored.next()
		promoted[otherCAKey] = stored[caKey]
		return promoted, nil
	case stored[otherCAKey] != nil:
		return stored.serving(), nil
	case !stored.isValidAt(now.Add(renewBefore), dnsName):
		return stage(stored, dnsName)
	}
	return stored, nil
}

func stage(current secretData, dnsName string) (secretData, error) {
	next, err := issue(dnsName)
	staged := current.serving()
	maps.Copy(staged, secretData{nextCertKey: next[corev1.TLSCertKey], nextKeyKey: next[corev1.TLSPrivateKeyKey], otherCAKey: next[caKey]})
	return staged, err
}

// issue makes a certificate under a CA of its own, whose key is then thrown away.
func issue(dnsName string) (secretData, error) {
	chain, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: dnsName, MaxAge: certificateLife})
	if err != nil {
		return nil, err
	}
	certificates, err := certutil.ParseCertsPEM(chain)
	if err != nil {
		return nil, err
	}
	ca, err := certutil.EncodeCertificates(certificates[1:]...)
	return secretData{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key, caKey: ca}, err
}
