package quota

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"copse.dev/copse/internal/cluster/work"
	"copse.dev/copse/internal/core/conditions"
	"copse.dev/copse/internal/core/objects"
	"copse.dev/copse/internal/core/tree"
	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// probePause spaces the questions to a kube-apiserver whose cache of namespaces is behind.
	probePause = 10 * time.Millisecond
	// mostProbes is how many of a subtree's newest namespaces are asked about, each for itself.
	mostProbes = 4
)

// Interception makes kube-apiserver send writes to Admit.
type Interception interface {
	// Cover sets the types that get webhooks.
	Cover(sets.Set[Need])
	// Verdict says whether the needs are covered yet, in the subtree of top. known is false just after the process starts.
	Verdict(top string, needs ...Need) (verdict conditions.Verdict, known bool)
	// IsAltered reports whether someone else has changed the webhooks. Verdict may then change with any label of a namespace.
	IsAltered() bool
	// RevisionSeen returns the revision of a namespace that kube-apiserver matches webhooks against.
	RevisionSeen(ctx context.Context, namespace string) (uint64, error)
	// TypesChanged says that a limited type may have been installed, or may have another version.
	TypesChanged()
}

// proof says whether one claim's subtree has its labels, and whether kube-apiserver has seen them.
type proof struct {
	of *claim
	// labels is how many labels were looked for. A type that is new to the cluster gets its label a moment after the claim is made.
	labels int
	// missing is nil once both hold.
	missing *conditions.Verdict
	// lacking is a namespace that was found without its labels.
	lacking string
	// awaited are the namespaces that kube-apiserver has yet to see, as they were when all were found labelled.
	awaited []*tree.Namespace
}

// proofs finds out whether each quota's writes reach Copse. That takes the type's webhooks, and the labels that those select by.
type proofs struct {
	*Config
	demand   *demand
	labeller *labeller
	queue    work.Queue[objects.Key]
	// changed is called when a quota's verdict may be another.
	changed func(objects.Key)

	mu    sync.Mutex // guards the rest
	byKey map[objects.Key]*proof
	// doubted has the quotas whose subtrees must be read again although they were proved.
	doubted sets.Set[objects.Key]
	// seenRevision is a revision up to which kube-apiserver has seen every namespace.
	seenRevision uint64
}

func newProofs(config *Config, demand *demand, changed func(objects.Key)) *proofs {
	p := &proofs{Config: config, demand: demand, changed: changed, byKey: map[objects.Key]*proof{}, doubted: sets.New[objects.Key]()}
	p.labeller = newLabeller(config, demand, p.labelsAreWrong)
	p.queue = work.Queue[objects.Key]{Name: "quota_interception", Workers: 4, Keys: p.Quotas.Keys, Path: p.Forest.PathOf, Job: p.prove}
	return p
}

func (p *proofs) run(ctx context.Context) {
	// The labels that were written before this process started need no probe.
	_, revision := p.Forest.Subtree("")
	p.noteSeen(revision)
	if p.demand.await(ctx) == nil {
		work.Together(ctx, p.labeller.checking.Run, p.queue.Run)
	}
}

// subtreeChanged enqueues the namespaces of a claim that has come or gone, and the claim's quota.
func (p *proofs) subtreeChanged(c *claim) {
	if c.Binds(p.Forest.Path(c.Top())) {
		subtree, _ := p.Forest.Subtree(c.Top())
		p.labeller.checking.Add(subtree.Members...)
	}
	p.doubt(keyOf(c.Quota))
}

// namespacesChanged enqueues the namespaces whose labels may have changed, and the quotas above them.
func (p *proofs) namespacesChanged(below, above []string) {
	p.labeller.checking.Add(below...)
	for _, c := range p.demand.claimsAt(slices.Concat(above, below)) {
		p.queue.Add(keyOf(c.Quota))
	}
}

func (p *proofs) labelsAreWrong(position tree.Position) {
	path := position.Path()
	for _, c := range p.demand.claimsAt(path) {
		held := p.proofOf(keyOf(c.Quota))
		if held != nil && held.lacking == position.Namespace.Name || c.Binds(path) && p.demand.labelsOf(c).AreMissingFrom(position.Namespace) {
			p.doubt(keyOf(c.Quota))
		}
	}
}

func (p *proofs) doubt(key objects.Key) {
	p.mu.Lock()
	p.doubted.Insert(key)
	p.mu.Unlock()
	p.queue.Add(key)
}

func (p *proofs) proofOf(key objects.Key) *proof {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byKey[key]
}

func (p *proofs) noteSeen(revision uint64) (highest uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seenRevision = max(p.seenRevision, revision)
	return p.seenRevision
}

func (p *proofs) prove(ctx context.Context, key objects.Key) (err error) {
	p.mu.Lock()
	held, isDoubted := p.byKey[key], p.doubted.Has(key)
	p.doubted.Delete(key)
	p.mu.Unlock()

	var next *proof
	switch c := p.demand.claimOf(key); {
	case c == nil:
	case held != nil && held.of == c && held.missing == nil && !isDoubted:
		return nil
	case held != nil && held.of == c && held.awaited != nil && !isDoubted:
		next, err = p.probe(ctx, c, held.awaited)
		next.labels = held.labels
	default:
		own := p.demand.labelsOf(c)
		next, err = p.readLabels(ctx, c, own, held)
		next.labels = len(own)
	}

	p.mu.Lock()
	delete(p.byKey, key)
	if next != nil {
		p.byKey[key] = next
	}
	p.mu.Unlock()
	p.changed(key)
	return err
}

// readLabels looks for a namespace that lacks the claim's labels. If there is none, it probes those that changed last.
func (p *proofs) readLabels(ctx context.Context, c *claim, own tree.QuotaLabels, earlier *proof) (*proof, error) {
	if len(own) == 0 || !c.Binds(p.Forest.Path(c.Top())) {
		return &proof{of: c}, nil
	}
	subtree, _ := p.Forest.Subtree(c.Top())
	// While a large subtree is being labelled, this saves reading all of it after each write.
	if earlier != nil && subtree.Has(earlier.lacking) && p.lacks(p.Forest.Position(earlier.lacking), own) {
		return p.lackingIn(c, earlier.lacking), nil
	}
	var unseen []*tree.Namespace
	seen := p.noteSeen(0)
	for _, name := range slices.Backward(subtree.Members) {
		position := p.Forest.Position(name)
		if p.lacks(position, own) {
			return p.lackingIn(c, name), nil
		}
		if tree.RevisionOf(position.Namespace) > seen && position.Namespace.DeletionTimestamp == nil {
			unseen = append(unseen, position.Namespace)
		}
	}
	slices.SortFunc(unseen, func(a, b *tree.Namespace) int { return cmp.Compare(tree.RevisionOf(b), tree.RevisionOf(a)) })
	// The answer for the latest cached namespace holds for all that changed before it.
	cached := slices.IndexFunc(unseen, isCached)
	if cached < 0 {
		return p.probe(ctx, c, unseen[:min(len(unseen), mostProbes)])
	}
	return p.probe(ctx, c, append(unseen[:min(cached, mostProbes)], unseen[cached]))
}

// isCached reports whether a namespace is old enough to be in kube-apiserver's cache. One that is not there is read
// from storage, so the answer for a new one says nothing about how far the cache has come.
func isCached(namespace *tree.Namespace) bool {
	return time.Since(namespace.CreationTimestamp.Time) > time.Minute
}

// lacks reports whether the leader has yet to write any of the labels on a namespace.
func (p *proofs) lacks(position tree.Position, labels tree.QuotaLabels) bool {
	held, desired := tree.Labels.Of(position.Namespace), tree.Labels.Of(p.labeller.desired(position))
	for key := range labels {
		if held[key] != desired[key] {
			return true
		}
	}
	return false
}

func (p *proofs) lackingIn(c *claim, namespace string) *proof {
	missing := conditions.Reconciling("WebhookPending", "namespace "+namespace+" does not yet have the labels that send its writes to Copse")
	if err := p.labeller.failure(namespace); err != nil {
		missing = conditions.Stalled("WriteFailed", "the limits are not enforced in every namespace: "+err.Error())
	}
	return &proof{of: c, missing: &missing, lacking: namespace}
}

// probe asks kube-apiserver whether it has seen some namespaces. Its cache follows one watch, so with a cached one it has seen every earlier change too.
func (p *proofs) probe(ctx context.Context, c *claim, namespaces []*tree.Namespace) (*proof, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	for i, namespace := range namespaces {
		seen, err := p.Interception.RevisionSeen(ctx, namespace.Name)
		if err != nil {
			missing := conditions.Reconciling("WebhookPending", "Copse cannot tell whether kube-apiserver sends this subtree's writes to it: "+err.Error())
			return &proof{of: c, missing: &missing}, err
		}
		if isCached(namespace) {
			p.noteSeen(seen)
		}
		if seen < tree.RevisionOf(namespace) {
			p.queue.AddAfter(keyOf(c.Quota), probePause)
			missing := conditions.Reconciling("WebhookPending", "kube-apiserver has not yet seen the labels of namespace "+namespace.Name)
			return &proof{of: c, missing: &missing, awaited: namespaces[i:]}, nil
		}
	}
	return &proof{of: c}, nil
}

// verdict says whether a quota's writes reach Copse. known is false until that has been looked into for its present spec.
func (p *proofs) verdict(quota *v1alpha1.TreeQuota) (verdict conditions.Verdict, known bool) {
	held := p.proofOf(objects.KeyOf(quota))
	if held == nil || held.of.UID != quota.UID || held.of.Generation != quota.Generation {
		return verdict, false
	}
	needs := p.demand.intercepted(held.of)
	if len(needs) != held.labels {
		return verdict, false
	}
	verdict, known = p.Interception.Verdict(held.of.Top(), needs...)
	if verdict.Condition == v1alpha1.ConditionReady && held.missing != nil {
		verdict = *held.missing
	}
	return verdict, known
}
