package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"copse.dev/copse/pkg/apis/tenancy/v1alpha1"
)

const (
	// maxViewWatches is how many namespaces' views a tenant watches. Even a subtree at the greatest depth has room for more than twice that.
	maxViewWatches = 32

	// While the views and the list disagree, the pause between lists doubles from firstMemberPause to memberPollPause.
	firstMemberPause = 200 * time.Millisecond
	// memberPollPause is the pause while some view is not watched, and memberRestPause while all are.
	memberPollPause = 10 * time.Second
	memberRestPause = time.Minute
	// memberListShare keeps the lists to a tenth of the time, however often the subtree changes.
	memberListShare = 10
)

// memberWatch follows which namespaces are in a subtree. The list of MyNamespaces decides that, but cannot be watched. So it watches
// the members' EffectiveHierarchyConfigs, which name their children and ancestors, and lists again whenever one disagrees with the last list.
// It goes on listing until they agree, because a new child is in the list only once the caller's access has reached it.
type memberWatch struct {
	session *session
	cluster *cluster
	below   forest

	group *feedGroup
	query *getQuery
	// isClusterWide says that one feed brings all views.
	isClusterWide bool
	feeds         map[string]*watchFeed
	places        map[string]viewedPlace

	// due is when the next list is sent, which is never before notBefore. retryPause is the next pause while there is a disagreement.
	due, notBefore time.Time
	retryPause     time.Duration
	isDown         bool
}

// viewedPlace is what a namespace's view says. It is zero for a view that has gone.
type viewedPlace struct {
	isInside bool
	children []string
}

// followMembers sends the subtree's namespaces after each new list, until ctx ends.
func followMembers(ctx context.Context, s *session, c *cluster, below forest, members chan<- []string) {
	m := &memberWatch{
		session: s, cluster: c, below: below, group: newFeedGroup(), feeds: map[string]*watchFeed{}, places: map[string]viewedPlace{}, retryPause: firstMemberPause,
		query:         &getQuery{client: c.kube.CoreV1().RESTClient(), mapping: &meta.RESTMapping{Resource: effectiveConfigType}},
		isClusterWide: c.mayEverywhere(ctx, "watch", effectiveConfigType.GroupResource()),
	}
	defer m.group.running.Wait()
	if m.isClusterWide {
		m.query.selected.LabelSelector = c.namespace + v1alpha1.DepthLabelSuffix
	}
	m.setFeeds(ctx)
	m.due = time.Now().Add(m.nextPause())
	for {
		select {
		case <-ctx.Done():
			return
		case report := <-m.group.reports:
			m.handle(report)
		case <-time.After(max(time.Until(m.due), time.Until(m.notBefore))):
			m.list(ctx)
			select {
			case members <- m.below.names:
			case <-ctx.Done():
			}
		}
	}
}

// list reads the members anew. While Copse does not answer, they stay as they were.
func (m *memberWatch) list(ctx context.Context) {
	began := time.Now()
	listing, cancel := context.WithTimeout(ctx, memberRestPause)
	defer cancel()
	below, err := m.cluster.subtreeOrNone(listing, m.cluster.namespace)
	if err == nil {
		m.below = below
		m.setFeeds(ctx)
		m.notBefore = time.Now().Add(min(max(memberListShare*time.Since(began), firstMemberPause), memberRestPause))
	} else if !m.isDown && ctx.Err() == nil {
		m.session.warn("cannot see which namespaces join or leave, and will keep trying: %v", err)
	}
	m.isDown = err != nil
	m.due = time.Now().Add(m.nextPause())
	m.retryPause = min(2*m.retryPause, memberPollPause)
}

func (m *memberWatch) nextPause() time.Duration {
	if m.isDown {
		return m.retryPause
	}
	for name := range m.places {
		if !m.agreesOn(name) {
			return m.retryPause
		}
	}
	if !m.isClusterWide && (len(m.feeds) < len(m.below.names) || !m.below.has(m.cluster.namespace)) {
		return memberPollPause
	}
	for _, feed := range m.feeds {
		if feed.failure != nil {
			return memberPollPause
		}
	}
	return memberRestPause
}

// agreesOn reports whether a namespace's view bears the last list out.
func (m *memberWatch) agreesOn(name string) bool {
	place := m.places[name]
	return place.isInside == m.below.has(name) && (!place.isInside || slices.Equal(place.children, m.below.children[name]))
}

// setFeeds watches the views of the members. If there are too many, it takes those that have children, and then the highest.
func (m *memberWatch) setFeeds(ctx context.Context) {
	wanted := []string{metav1.NamespaceAll}
	if !m.isClusterWide {
		ranks := map[string]int{}
		for _, name := range m.below.names {
			if len(m.below.children[name]) == 0 {
				ranks[name] = len(m.below.names)
			}
			ranks[name] += len(m.below.wayUp(name))
		}
		wanted = slices.Clone(m.below.names)
		slices.SortStableFunc(wanted, func(a, b string) int { return cmp.Compare(ranks[a], ranks[b]) })
		wanted = wanted[:min(len(wanted), maxViewWatches)]
	}
	for name, feed := range m.feeds {
		if !slices.Contains(wanted, name) {
			feed.stop()
			delete(m.feeds, name)
			delete(m.places, name)
		}
	}
	for _, name := range wanted {
		if m.feeds[name] == nil {
			m.feeds[name] = m.group.start(ctx, m.query, name, "")
		}
	}
	// A view that has gone says no more once the list agrees. Kept, it would contradict a list that shows the namespace again.
	maps.DeleteFunc(m.places, func(name string, place viewedPlace) bool { return !place.isInside && !m.below.has(name) })
}

func (m *memberWatch) handle(report feedReport) {
	switch feed := report.feed; {
	case feed.isStopped:
	case report.listed != nil:
		// A member whose view is not in the list has left while the watch was down.
		places := map[string]viewedPlace{}
		if m.isClusterWide {
			for _, name := range m.below.names {
				places[name] = viewedPlace{}
			}
			for name := range m.places {
				places[name] = viewedPlace{}
			}
		} else {
			places[feed.namespace] = viewedPlace{}
		}
		for _, view := range report.listed.items {
			places[view.GetName()] = m.placeIn(view)
		}
		for name, place := range places {
			m.setPlace(name, place)
		}
	case report.changed != nil:
		m.setPlace(report.changed.GetName(), m.placeIn(*report.changed))
	default:
		feed.failure = report.failure
		if feed.failure != nil {
			m.listWithin(memberPollPause)
		}
	}
}

func (m *memberWatch) placeIn(view getItem) viewedPlace {
	if view.event == watch.Deleted {
		return viewedPlace{}
	}
	ancestors, _, _ := unstructured.NestedStringSlice(view.Object, "status", "ancestors")
	children, _, _ := unstructured.NestedStringSlice(view.Object, "status", "children")
	return viewedPlace{isInside: view.GetName() == m.cluster.namespace || slices.Contains(ancestors, m.cluster.namespace), children: children}
}

// setPlace notes what a view says, and has the members listed if that is news. A view also changes with each copy, which is none.
func (m *memberWatch) setPlace(name string, place viewedPlace) {
	old, isKnown := m.places[name]
	m.places[name] = place
	isSame := isKnown && old.isInside == place.isInside && slices.Equal(old.children, place.children)
	if !isSame && !m.agreesOn(name) {
		m.retryPause = firstMemberPause
		m.listWithin(0)
	}
}

func (m *memberWatch) listWithin(pause time.Duration) {
	if latest := time.Now().Add(pause); latest.Before(m.due) {
		m.due = latest
	}
}
