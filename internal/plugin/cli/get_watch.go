package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
)

// maxCopseWatches is how many watches of Copse's own kinds one command opens. A whole tree may have 1,000, and its tenants' controllers need them too.
const maxCopseWatches = 200

// subtreeWatch prints the changes in a subtree. One goroutine owns it, and hears from the feeds and from a memberWatch.
type subtreeWatch struct {
	session *session
	cluster *cluster
	printer *getPrinter
	feeds   *feedGroup
	members sets.Set[string]
	types   []*watchedType
}

// watchedType is the state of one query.
type watchedType struct {
	query *getQuery
	// feeds has one for each member, or a single one under metav1.NamespaceAll.
	feeds map[string]*watchFeed
	// plannedFor is how many members there were when that was chosen.
	plannedFor int
	// known has all that the feeds cover. What it has of the members has been printed.
	known knownObjects
	// outages counts the feeds that are down for another reason than missing rights.
	outages int
}

// planWatch is planRead for a list that a watch follows.
func (c *cluster) planWatch(ctx context.Context, resource schema.GroupVersionResource, namespaces []string) readPlan {
	plan := c.planRead(ctx, resource, namespaces, watchCost)
	if plan.isClusterWide() && !c.mayEverywhere(ctx, "watch", resource.GroupResource()) {
		return readPlan{resource: resource, places: namespaces}
	}
	return plan
}

// watchSubtree prints the first lists, and then each change until ctx ends.
func watchSubtree(ctx context.Context, s *session, c *cluster, printer *getPrinter, below forest, first []getResult) error {
	w := &subtreeWatch{session: s, cluster: c, printer: printer, feeds: newFeedGroup(), members: sets.New(below.names...)}
	ctx, cancel := context.WithCancel(ctx)
	defer w.feeds.running.Wait()
	defer cancel()
	for _, result := range first {
		if err := w.addType(ctx, result); err != nil {
			return err
		}
	}
	err := printer.printResults(first)
	members := make(chan []string)
	w.feeds.running.Go(func() { followMembers(ctx, s, c, below, members) })
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case names := <-members:
			err = w.setMembers(ctx, sets.New(names...))
		case report := <-w.feeds.reports:
			err = w.handle(report)
		}
	}
	return err
}

func (w *subtreeWatch) addType(ctx context.Context, first getResult) error {
	t := &watchedType{query: first.query, feeds: map[string]*watchFeed{}, plannedFor: len(w.members), known: knownObjects{}}
	w.types = append(w.types, t)
	revisions := map[string]string{}
	for _, list := range first.lists {
		revisions[list.namespace] = list.ResourceVersion
		t.known.replace(list, t.query.isCopses())
	}
	if err := w.setFeeds(ctx, t, first.plan.places, revisions); err != nil {
		return err
	}
	for namespace, feed := range t.feeds {
		if _, wasRead := revisions[namespace]; !wasRead { // the first list has warned of it already
			feed.failure = apierrors.NewForbidden(t.query.mapping.Resource.GroupResource(), "", nil)
		}
	}
	return nil
}

// setFeeds stops and starts feeds so that there is one in each place. A new one resumes from its entry in revisions, or else lists first.
func (w *subtreeWatch) setFeeds(ctx context.Context, t *watchedType, places []string, revisions map[string]string) error {
	wanted := sets.New(places...)
	for namespace, feed := range t.feeds {
		if !wanted.Has(namespace) {
			t.setFailure(feed, nil)
			feed.stop()
			delete(t.feeds, namespace)
		}
	}
	needed := len(places)
	for _, other := range w.types {
		if other != t && other.query.isCopses() {
			needed += len(other.feeds)
		}
	}
	if t.query.isCopses() && needed > maxCopseWatches {
		return withCure(fmt.Errorf("watching %s here needs %d watches, but one command may open at most %d, because your whole tree shares a cap on watches", t.query, needed, maxCopseWatches),
			"Watch a smaller subtree or fewer of Copse's kinds, or list without --watch.")
	}
	for _, namespace := range places {
		if t.feeds[namespace] == nil {
			t.feeds[namespace] = w.feeds.start(ctx, t.query, namespace, revisions[namespace])
		}
	}
	return nil
}

func (w *subtreeWatch) setMembers(ctx context.Context, members sets.Set[string]) error {
	left, joined := sets.List(w.members.Difference(members)), sets.List(members.Difference(w.members))
	if len(left)+len(joined) == 0 {
		return nil
	}
	w.members = members
	for _, name := range left {
		w.session.errOut.line("Namespace %s has left the subtree, or is no longer visible to you.", name)
	}
	for _, name := range joined {
		w.session.errOut.line("Namespace %s has joined the subtree.", name)
	}
	for _, t := range w.types {
		// A cluster-wide feed knows the objects of a namespace that joins. Otherwise its new feed will list them.
		changes := t.known.allIn(joined, watch.Added)
		if w.printer.showsEvents {
			changes = append(t.known.allIn(left, watch.Deleted), changes...)
		}
		if err := w.printer.printEach(t.query, changes); err != nil {
			return err
		}
		if err := w.setFeeds(ctx, t, w.placesFor(ctx, t), nil); err != nil {
			return err
		}
		if t.feeds[metav1.NamespaceAll] == nil {
			maps.DeleteFunc(t.known, func(namespace string, _ map[string]getItem) bool { return !members.Has(namespace) })
		}
	}
	return nil
}

// placesFor says where a type is to be watched. It chooses anew between one watch and many once the subtree has doubled or halved.
func (w *subtreeWatch) placesFor(ctx context.Context, t *watchedType) []string {
	names := sets.List(w.members)
	if len(names) >= 2*t.plannedFor || 2*len(names) <= t.plannedFor {
		t.plannedFor = len(names)
		return w.cluster.planWatch(ctx, t.query.mapping.Resource, names).places
	}
	if t.feeds[metav1.NamespaceAll] != nil {
		return []string{metav1.NamespaceAll}
	}
	return names
}

func (w *subtreeWatch) handle(report feedReport) error {
	feed := report.feed
	if feed.isStopped {
		return nil
	}
	t := w.types[slices.IndexFunc(w.types, func(t *watchedType) bool { return t.query == feed.query })]
	var changes []getItem
	switch {
	case report.failure != nil:
		return w.handleFailure(t, feed, report.failure)
	case report.listed != nil:
		changes = t.known.replace(*report.listed, t.query.isCopses())
	case report.changed != nil:
		t.known.note(*report.changed)
		changes = []getItem{*report.changed}
	default:
		t.setFailure(feed, nil)
	}
	return w.printer.printEach(t.query, slices.DeleteFunc(changes, func(item getItem) bool { return !w.members.Has(item.GetNamespace()) }))
}

// handleFailure warns of a feed that stays down, or returns an error if trying again cannot help.
func (w *subtreeWatch) handleFailure(t *watchedType, feed *watchFeed, failure error) error {
	cannotBeWatched := apierrors.IsMethodNotSupported(failure)
	switch {
	case cannotBeWatched && t.query.isFromCategory && len(w.types) > 1:
		w.session.warn("%s cannot be watched", t.query)
		for _, feed := range t.feeds {
			feed.stop()
		}
		w.types = slices.DeleteFunc(w.types, func(other *watchedType) bool { return other == t })
		return nil
	case cannotBeWatched:
		return withCure(fmt.Errorf("%s cannot be watched", t.query), "List them without --watch.")
	case apierrors.IsUnauthorized(failure), apierrors.IsBadRequest(failure):
		return fmt.Errorf("watching %s: %w", t.query, failure)
	}
	wasForbidden, wasUp := apierrors.IsForbidden(feed.failure), t.outages == 0
	t.setFailure(feed, failure)
	switch {
	case !apierrors.IsForbidden(failure):
		if wasUp {
			w.session.warn("cannot watch %s, and will keep trying: %v", t.query, failure)
		}
	case !slices.ContainsFunc(w.types, (*watchedType).isAllowedSomewhere):
		return withCure(fmt.Errorf("you may not watch %s in %s or below it", t.query, w.cluster.namespace), "Ask an admin of %s for permission.", w.cluster.namespace)
	case !wasForbidden:
		w.session.warn("cannot watch %s, and will keep trying: %v", t.query, failure)
	}
	return nil
}

func (t *watchedType) isAllowedSomewhere() bool {
	for _, feed := range t.feeds {
		if !apierrors.IsForbidden(feed.failure) {
			return true
		}
	}
	return false
}

func (t *watchedType) setFailure(feed *watchFeed, failure error) {
	if feed.failure != nil && !apierrors.IsForbidden(feed.failure) {
		t.outages--
	}
	feed.failure = failure
	if failure != nil && !apierrors.IsForbidden(failure) {
		t.outages++
	}
}
