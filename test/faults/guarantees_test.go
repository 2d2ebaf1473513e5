package main

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	quota   = key{treeQuotas, red, budget}
	source  = key{configMaps, red, "settings"}
	vanCopy = key{configMaps, van, "settings"}
	noon    = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
)

func pod(namespace, name string) key { return key{pods, namespace, name} }

// settled has converged: van is under red, which has room for one more pod, and the root for one more namespace.
func settled() state {
	return state{
		namespaceKey(root):         {depths: map[string]int{root: 0}},
		namespaceKey(red):          {parent: root, depths: map[string]int{root: 1, red: 0}},
		namespaceKey(blue):         {parent: root, depths: map[string]int{root: 1, blue: 0}},
		namespaceKey(van):          {parent: red, depths: map[string]int{root: 2, red: 1, van: 0}},
		quota:                      {limits: map[string]int{pods: 2}, isReady: true},
		{treeQuotas, root, budget}: {limits: map[string]int{namespaces: 4}, isReady: true},
		{subnamespaces, root, red}: {isReady: true},
		pod(van, "a"):              {},
		source:                     {},
		vanCopy:                    {from: red},
	}
}

func put(k key, next object) change   { return change{key: k, next: &next} }
func add(k key) change                { return put(k, object{}) }
func drop(k key) change               { return change{key: k} }
func move(name, parent string) change { return put(namespaceKey(name), object{parent: parent}) }

func terminate(name string) change {
	return put(namespaceKey(name), object{parent: red, isTerminating: true})
}

// happened is a round that starts from settled.
func happened(changes ...change) round {
	r := round{before: settled(), after: settled(), changes: changes}
	for _, c := range changes {
		r.after.apply(c)
	}
	return r
}

func asked(k key, next value, result outcome) request {
	return request{writes: map[key]value{k: next}, outcome: result, start: noon, end: noon}
}

func (r round) with(requests ...request) round {
	r.requests = requests
	return r
}

// following adds a request of an earlier round.
func (r round) following(earlier request, ago time.Duration) round {
	earlier.end = noon.Add(-ago)
	r.earlier = append(r.earlier, earlier)
	return r
}

// cases want an error with some words, or for "" none.
type cases map[string]struct {
	round round
	want  string
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

// check also proves that a run consults the guarantee.
func (all cases) check(t *testing.T, guarantee func(round) error) {
	for name, c := range all {
		t.Run(name, func(t *testing.T) {
			wantError(t, guarantee(c.round), c.want)
			if c.want != "" {
				wantError(t, errors.Join(judgeHistory(c.round), judgeEnd(c.round)), c.want)
			}
		})
	}
}

func TestNoLimitExceeded(t *testing.T) {
	b, c, d := add(pod(red, "b")), add(pod(red, "c")), add(pod(red, "d"))
	cases{
		"up to the limit":                {happened(b), ""},
		"past it":                        {happened(b, c), "to 3 of 2"},
		"past it for a moment":           {happened(b, c, drop(b.key)), "to 3 of 2"},
		"in a place that was freed":      {happened(b, drop(b.key), c), ""},
		"outside the subtree":            {happened(b, add(pod(blue, "c"))), ""},
		"by a move":                      {happened(b, add(pod(blue, "c")), move(blue, red)), ""},
		"by a write in flight in a move": {happened(b, move(blue, red), add(pod(blue, "c"))), ""},
		"while a namespace is away":      {happened(move(van, blue), b, move(van, red), c), ""},
		"by those that never moved":      {happened(move(van, blue), move(van, red), b, c, d), "to 3 of 2"},
		"after a move within the quota":  {happened(move("new", red), move(van, "new"), b, c), "to 3 of 2"},
		"by namespaces":                  {happened(move("one", red), move("two", blue)), "to 5 of 4"},
		"by one that is still deleted":   {happened(move("one", red), terminate("one"), move("two", blue)), "to 5 of 4"},
	}.check(t, noLimitExceeded)
}

func TestOnlyACopyFromAboveMayPassALimit(t *testing.T) {
	// The limit is on red's subtree, which holds the source and its copy in van.
	limited := func(limit int, inherited bool, changes ...change) round {
		r := happened(changes...)
		r.before[quota] = object{limits: map[string]int{configMaps: limit}}
		if inherited {
			r.before[key{configMaps, van, "old"}] = object{from: root}
		}
		return r
	}
	copyFrom := func(from string) change { return put(key{configMaps, van, "new"}, object{from: from}) }
	own := add(key{configMaps, van, "own"})
	cases{
		"a copy from above":                   {limited(2, false, copyFrom(root)), ""},
		"a copy from within":                  {limited(2, false, copyFrom(red)), "to 3 of 2"},
		"a write that a copy overtook":        {limited(3, false, copyFrom(root), own), ""},
		"a write too many beside a new copy":  {limited(2, false, copyFrom(root), own), "to 3 of 2"},
		"a write in the place of an old copy": {limited(3, true, own), "to 4 of 3"},
	}.check(t, noLimitExceeded)

	keptOut := happened(drop(vanCopy))
	keptOut.after[key{treeQuotas, van, budget}] = object{limits: map[string]int{configMaps: 0}, isReady: true}
	cases{"a copy that a quota keeps out": {keptOut, "is not copied"}}.check(t, hostHasConverged)
}

func TestNoWriteLost(t *testing.T) {
	b, moved := pod(red, "b"), namespaceKey(van)
	other := request{outcome: done, start: noon}
	cases{
		"a create that stays":             {happened(add(b)).with(asked(b, present, done)), ""},
		"a create that is gone":           {happened().with(asked(b, present, done)), "b is absent"},
		"a delete that came back":         {happened(add(b)).with(asked(b, present, done), asked(b, absent, done)), "b is present"},
		"an earlier round's write":        {happened(drop(quota)), "budget is absent"},
		"a refusal that landed":           {happened(add(b)).with(asked(b, present, refused)), "b is present"},
		"a failure that landed":           {happened(add(b)).with(asked(b, present, failed)), ""},
		"a failure that did not":          {happened().with(asked(b, present, failed)), ""},
		"a move that was undone":          {happened().with(asked(moved, under(blue), done)), "is under " + red},
		"a late landing":                  {happened(add(b)).with(other).following(asked(b, present, unanswered), time.Second), ""},
		"a landing that is much too late": {happened(add(b)).with(other).following(asked(b, present, unanswered), time.Hour), "b is present"},
	}.check(t, noWriteLost)
}

func TestOnlyAnUnfinishedSubnamespaceMayBeTakenBack(t *testing.T) {
	takenBack := func(name string, created outcome, ago time.Duration) round {
		sub := key{subnamespaces, root, name}
		r := happened(drop(sub)).with(request{outcome: done, start: noon}).following(asked(sub, present, created), ago)
		r.before[sub] = object{}
		return r
	}
	cases{
		"unanswered, with no namespace": {takenBack("new", unanswered, time.Second), ""},
		"failed, with no namespace":     {takenBack("new", failed, time.Second), ""},
		"acknowledged":                  {takenBack("new", done, time.Second), "new is absent"},
		"much too late":                 {takenBack("new", unanswered, time.Hour), "new is absent"},
		"with its namespace made":       {takenBack(red, unanswered, time.Second), red + " is absent"},
	}.check(t, noWriteLost)
}

func TestNoNamespaceWronglyDeleted(t *testing.T) {
	doomed, deletion := namespaceKey(van), happened(terminate(van), drop(namespaceKey(van)))
	cases{
		"on request":               {deletion.with(asked(doomed, absent, done)), ""},
		"on a request that failed": {deletion.with(asked(doomed, absent, failed)), ""},
		"on one that was refused":  {deletion.with(asked(doomed, absent, refused)), "wrongly deleted"},
		"after a failed create":    {deletion.with(asked(doomed, under(red), failed)), "wrongly deleted"},
		"and made again":           {happened(drop(doomed), move(van, red)), "wrongly deleted"},
	}.check(t, noNamespaceWronglyDeleted)
}

func TestNoCopyWronglyDeleted(t *testing.T) {
	again := put(vanCopy, object{from: red})
	cases{
		"after its source":           {happened(drop(source), drop(vanCopy)), ""},
		"after a move":               {happened(move(van, blue), drop(vanCopy)), ""},
		"after a move and back":      {happened(move(van, blue), move(van, red), drop(vanCopy)), ""},
		"with its namespace":         {happened(terminate(van), drop(vanCopy)), ""},
		"before its source":          {happened(drop(vanCopy), drop(source)), "wrongly deleted"},
		"and made again":             {happened(drop(vanCopy), again), "wrongly deleted"},
		"for a move before its time": {happened(move(van, blue), drop(vanCopy), move(van, red), again, drop(vanCopy)), "wrongly deleted"},
	}.check(t, noCopyWronglyDeleted)
}

func TestNoCycle(t *testing.T) {
	cases{
		"one move":     {happened(move(red, blue)), ""},
		"for a moment": {happened(move(red, blue), move(blue, van), move(blue, root)), "its own ancestor"},
	}.check(t, noCycle)
}

func TestRestartFailsNoRequest(t *testing.T) {
	restart, failure := round{fault: rollingRestart}, request{outcome: failed, message: "connection refused", start: noon}
	waited := request{outcome: failed, message: "too many admitted writes are still in flight", start: noon}
	cases{
		"verdicts":                     {restart.with(request{outcome: done}, request{outcome: refused}), ""},
		"a failure":                    {restart.with(failure).following(failure, time.Second), "connection refused"},
		"no answer":                    {restart.with(request{outcome: unanswered}), "unanswered"},
		"another fault":                {round{fault: "kill-etcd"}.with(failure), ""},
		"a wait for what was left":     {restart.with(waited).following(failure, time.Second), ""},
		"a wait with nothing to blame": {restart.with(waited).following(failure, time.Hour), "are still in flight"},
	}.check(t, restartFailsNoRequest)
}

func TestSightsMustBeTrue(t *testing.T) {
	usage, shown := key{quotaUsages, red, budget}, key{hierarchies, van, van}
	usages := sight{resource: quotaUsages, namespace: red, facts: map[key]string{usage: usageFact(map[string]int{pods: 1}, true)}}
	hierarchy := sight{resource: hierarchies, namespace: van, facts: map[key]string{shown: hierarchyFact([]string{root, red}, nil, []string{source.String()}, true)}}
	everywhere := usages
	everywhere.namespace = ""
	for name, c := range map[string]struct {
		seen    sight
		changes []change
		want    string
	}{
		"a true usage":           {usages, nil, ""},
		"a true hierarchy":       {hierarchy, nil, ""},
		"a missed create":        {usages, []change{add(pod(red, "b"))}, "pods:2"},
		"a missed delete":        {usages, []change{drop(quota)}, `it is ""`},
		"a missed move":          {hierarchy, []change{move(van, blue)}, blue},
		"a missed source":        {hierarchy, []change{drop(source)}, "inherited []"},
		"a view that is missing": {everywhere, nil, `quotausages/acme/budget as ""`},
	} {
		watched, served := happened(c.changes...), happened(c.changes...)
		watched.watchers, served.replicas = []sight{c.seen}, []sight{c.seen}
		cases{name + ", watched": {watched, c.want}}.check(t, watchersHoldTheTruth)
		cases{name + ", served": {served, c.want}}.check(t, replicasServeTheTruth)
	}
}

func TestReportsAndResolutionsMustBeTrue(t *testing.T) {
	for _, view := range []sight{
		{resource: reports, facts: map[key]string{{reports, red, lasting}: reportFact(2, 1, false)}},
		{resource: resolutions, facts: map[key]string{{resolutions, red, lasting}: resolutionFact([]key{pod(van, "a"), pod(red, "2")}, true)}},
	} {
		after := func(changes ...change) round {
			r := happened(append([]change{add(key{checks, red, lasting}), add(key{policies, red, lasting}), add(pod(red, "2"))}, changes...)...)
			r.replicas = []sight{view}
			return r
		}
		wrong := view.resource + "/" + red + "/" + lasting
		cases{
			"true":                {after(), ""},
			"a sibling's pod":     {after(add(pod(blue, "4"))), ""},
			"a missed create":     {after(add(pod(red, "4"))), wrong},
			"a missed move":       {after(move(van, blue)), wrong},
			"a missed substitute": {after(drop(pod(red, "2")), add(pod(red, "3"))), wrong},
		}.check(t, replicasServeTheTruth)
	}
}

func TestGates(t *testing.T) {
	gate := key{checks, redApp, gatePrefix + "1"}
	awaited, pass := awaitedBy(gate), put(gate, object{isReady: true})
	cases{
		"after its object":          {happened(pass).with(asked(awaited, present, done)), ""},
		"after an earlier round's":  {happened(pass).following(asked(awaited, present, failed), time.Hour), ""},
		"with no object":            {happened(pass), "wrongly passed"},
		"with one that was refused": {happened(pass).with(asked(awaited, present, refused)), "wrongly passed"},
	}.check(t, gatesPassOnlyWhenDue)
	cases{
		"still waiting":       {happened(add(gate)), ""},
		"passed":              {happened(add(awaited), pass), ""},
		"blind to its object": {happened(add(gate), add(awaited)), "has not passed"},
	}.check(t, gatesPass)
	passedBefore := func(fault string, next change) round {
		r := happened(next)
		r.fault, r.before[gate] = fault, *pass.next
		return r
	}
	cases{
		"stays":                  {passedBefore("kill-leader", pass), ""},
		"deleted":                {passedBefore("kill-leader", drop(gate)), ""},
		"forgotten":              {passedBefore("kill-leader", add(gate)), "outcome lost"},
		"run again after a loss": {passedBefore(wipeEtcd, add(gate)), ""},
	}.check(t, passedGatesStay)
}

func TestPartitionIsContained(t *testing.T) {
	answers := func(cutOff, connected outcome) round {
		return round{}.with(request{action: askCutOff, outcome: cutOff}, request{action: askConnected, outcome: connected})
	}
	cases{
		"contained":      {answers(unanswered, done), ""},
		"a stale answer": {answers(done, done), "without its etcd"},
		"it spreads":     {answers(failed, unanswered), "stopped another"},
	}.check(t, partitionIsContained)
}

func TestAFullStore(t *testing.T) {
	failing := func(fault, action string) round {
		return round{fault: fault}.with(request{action: action, outcome: failed})
	}
	cases{
		"a create":      {failing(fillEtcd, "create "+pods), ""},
		"a read":        {failing(fillEtcd, "read"), "in a full store"},
		"a delete":      {failing(fillEtcd, "delete "+pods), "in a full store"},
		"another fault": {failing("kill-etcd", "read"), ""},
	}.check(t, fullStoreFailsNoRead)
	cases{
		"cleared":    {round{}, ""},
		"stays full": {round{alarms: []string{"NOSPACE"}}, "NOSPACE"},
	}.check(t, storeHasNoAlarm)
}

// A round starts from what the restore has brought back, here red's pod b, which Copse had seen deleted.
func TestCountsMustFollowARestoredHost(t *testing.T) {
	b, lost := pod(red, "b"), happened().after
	restored := func(used int, changes ...change) round {
		r := happened(append([]change{add(b)}, changes...)...)
		r.before[b], r.changes = object{}, changes
		r.replicas = []sight{{resource: quotaUsages, namespace: red, facts: map[key]string{{quotaUsages, red, budget}: usageFact(map[string]int{pods: used}, true)}}}
		return r
	}
	cases{
		"counted again":        {restored(2), ""},
		"the count stays low":  {restored(1), "pods:2"},
		"the count stays high": {restored(2, drop(b)), "pods:1"},
	}.check(t, replicasServeTheTruth)
	cases{"admitted by the old count": {restored(3, add(pod(red, "c"))), "to 3 of 2"}}.check(t, noLimitExceeded)

	saved := restored(2).before
	wantError(t, restoreWasReal(saved, lost, saved), "")
	wantError(t, restoreWasReal(saved, lost, lost), "did not bring back")
	wantError(t, restoreWasReal(saved, saved, saved), "nothing to undo")
}

func TestHostHasConverged(t *testing.T) {
	cases{
		"settled":                   {happened(), ""},
		"a missing copy":            {happened(drop(vanCopy)), "is not copied"},
		"a copy with no source":     {happened(drop(source)), "is still copied"},
		"old labels":                {happened(put(namespaceKey(blue), object{parent: root, depths: map[string]int{blue: 0}})), "depth labels"},
		"a quota that is pending":   {happened(add(quota)), "not Ready"},
		"a pending Subnamespace":    {happened(add(key{subnamespaces, root, blue})), "not Ready"},
		"one that has no namespace": {happened(add(key{subnamespaces, root, "cut-short"})), ""},
	}.check(t, hostHasConverged)
}

func TestNothingLingers(t *testing.T) {
	wantError(t, nothingLingers(settled(), map[key]int{quota: 0}), "")
	wantError(t, nothingLingers(settled(), map[key]int{quota: 1}), "1 reserved")
	wantError(t, nothingLingers(happened(terminate(van)).after, nil), "still terminating")
}

func TestAnIdleWorkloadProvesNothing(t *testing.T) {
	busy, filled := tally{}, pressure{}
	for _, action := range []string{"move", "delete a parent", createGate, openGate, renew} {
		busy[result{action, done}], busy[result{action, refused}] = 1, 1
	}
	for _, resource := range []string{pods, configMaps, roles, subnamespaces, treeQuotas, checks, policies} {
		busy[result{"create " + resource, done}], busy[result{"create " + resource, refused}], busy[result{"delete " + resource, done}] = 1, 1, 1
	}
	// settled has one pod and three descendants.
	var changes []change
	for i := 1; i < budgets[root][pods]; i++ {
		changes = append(changes, add(pod(root, strings.Repeat("p", i))))
	}
	for i := 3; i < budgets[root][namespaces]; i++ {
		changes = append(changes, move(strings.Repeat("n", i), root))
	}
	filled.add(happened(changes[1:]...))
	wantError(t, workloadWasReal(busy, filled), "limit on pods was never reached")
	filled.add(happened(changes...))
	wantError(t, workloadWasReal(busy, filled), "no copy met a full quota")
	filled.add(happened(move(blueApp, blue), add(key{roles, blueApp, "a"}), add(key{roles, blueApp, "b"}), put(key{roles, blueApp, "c"}, object{from: blue})))
	wantError(t, workloadWasReal(busy, filled), "no guarantee met a full quota")
	others := changes[:budgets[root][pods]-guaranteed[prod][pods]-1]
	filled.add(happened(slices.Concat(others, []change{move(prod, root), add(pod(prod, "a"))})...))
	wantError(t, workloadWasReal(busy, filled), "no namespace ever expired")
	filled.add(expiredAt(3))
	wantError(t, workloadWasReal(busy, filled), "")
	maps.DeleteFunc(busy, func(r result, _ int) bool { return r.action == "move" })
	wantError(t, workloadWasReal(busy, filled), `"move" was done 0 times`)
}
