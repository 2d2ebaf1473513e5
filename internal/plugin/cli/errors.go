package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"copse.dev/copse/internal/cluster/access"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

var errNotInstalled = errors.New("this cluster does not have Copse installed")

// curable is an error that knows what the user can do about it.
type curable struct {
	error
	cure string
}

func (c curable) Unwrap() error { return c.error }

// withCure adds a sentence that says what to do. A nil error stays nil.
func withCure(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return curable{err, fmt.Sprintf(format, args...)}
}

// report prints the error that ended a command.
func (s *session) report(ctx context.Context, err error) {
	err = s.diagnose(ctx, err)
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	s.errOut.line("%s %s", red("error:"), lines[0])
	for _, line := range lines[1:] {
		s.errOut.line("  %s", strings.TrimSpace(line))
	}
	if known, ok := errors.AsType[curable](err); ok {
		s.errOut.line("%s", known.cure)
	}
}

// diagnose looks for the cause behind a failed request. Without Copse, an admin
// is told NotFound and a tenant Forbidden, and neither says what is wrong.
func (s *session) diagnose(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if s.connected == nil {
		return err
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsServiceUnavailable(err) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		absent := s.connected.reachCopse(ctx)
		if known, ok := errors.AsType[curable](absent); ok {
			return withCure(errors.Join(known.error, err), "%s", known.cure)
		}
	}
	if _, ok := errors.AsType[curable](err); ok {
		return err
	}
	if _, ok := errors.AsType[*url.Error](err); ok || apierrors.IsUnauthorized(err) {
		return withCure(err, "Check that kubectl can reach the cluster: kubectl version.")
	}
	if access.IsDenied(err) {
		return withCure(err, "kubectl copse tree shows your namespaces, and kubectl auth can-i --list -n NAMESPACE shows your permissions in one.")
	}
	return err
}

// reachCopse checks that Copse is installed and answers. It asks for Copse's discovery document, which every user may read.
func (c *cluster) reachCopse(ctx context.Context) error {
	err := c.copse.RESTClient().Get().AbsPath("/apis", v1alpha1.SchemeGroupVersion.String()).MaxRetries(0).Do(ctx).Error()
	switch {
	case apierrors.IsNotFound(err):
		return withCure(errNotInstalled,
			"Check the context with kubectl config current-context, or have a cluster admin apply Copse's artifacts/deploy.")
	case apierrors.IsServiceUnavailable(err):
		return withCure(errors.New("this cluster has Copse installed, but it does not answer"),
			"Try again, or have a cluster admin run kubectl copse doctor.")
	}
	return err
}
