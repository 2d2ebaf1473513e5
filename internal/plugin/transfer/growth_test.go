package transfer

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/plugin/snapshot"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
	"copse.dev/copse/pkg/lifecycle"
)

// Each child of the top has a quota that allows no Secret, and one Secret.
func TestPlanningARestoreGrowsNoFasterThanItsSnapshot(t *testing.T) {
	allocations := func(children int) float64 {
		namespaces := []snapshot.Namespace{{Name: "top"}}
		var data []listed
		for i := range children {
			name := fmt.Sprint("team-", i)
			namespaces = append(namespaces, snapshot.Namespace{Name: name, Parent: new("top")})
			data = append(data, listed{objects.Ref(corev1.SchemeGroupVersion.WithKind("Secret"), name, "key"), corev1.Resource("secrets")})
		}
		return testing.AllocsPerRun(1, func() {
			p := planOf(namespaces)
			var budgets []*budget
			for _, name := range p.children["top"] {
				spec := v1alpha1.TreeQuotaSpec{Hard: corev1.ResourceList{corev1.ResourceSecrets: resource.MustParse("0")}}
				budgets = append(budgets, &budget{binds: p.boundBy("top", name), spec: spec})
			}
			if surplus := p.surplusOf(budgets, data, nil); len(surplus) != children {
				t.Fatalf("%d of %d Secrets go ahead of their quota", len(surplus), children)
			}
		})
	}
	if small, large := allocations(20), allocations(200); large > 12*small {
		t.Errorf("%.0f allocations for 200 namespaces, and %.0f for 20", large, small)
	}
}

// slowServer answers 404 after a millisecond.
type slowServer struct{ received atomic.Int64 }

func (s *slowServer) RoundTrip(*http.Request) (*http.Response, error) {
	s.received.Add(1)
	time.Sleep(time.Millisecond)
	return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
}

// The clock is synctest's, which moves only when every request is waiting.
func TestRequestsAreBoundedInFlightAndNotPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds = 30
		server := &slowServer{}
		c, err := Connect(&rest.Config{Host: "localhost", Transport: server}, lifecycle.Options{}, &warnings{})
		if err != nil {
			t.Fatal(err)
		}
		reads := []func(context.Context) error{
			func(ctx context.Context) error {
				_, err := c.kube.CoreV1().Namespaces().Get(ctx, "shop", metav1.GetOptions{})
				return err
			},
			func(ctx context.Context) error {
				_, err := c.copse.TreeQuotas("shop").Get(ctx, "budget", metav1.GetOptions{})
				return err
			},
		}
		for i := range rounds * maxInFlight {
			go func() { _ = reads[i%2](t.Context()) }() // each is a 404
		}
		for round := range rounds {
			synctest.Wait()
			if got, want := server.received.Load(), int64((round+1)*maxInFlight); got != want {
				t.Errorf("%d requests were sent by round %d, want %d", got, round, want)
			}
			time.Sleep(time.Millisecond)
		}
	})
}
