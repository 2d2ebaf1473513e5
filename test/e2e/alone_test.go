package e2e

import "testing"

// These tests rest on a margin of time, or send a burst that needs both cores. Go runs tests in the order of their
// files' names, so here they run before TestInTheBackground has begun, and never have to wait for it.

func TestMoveNeverPairsABindingWithTheOtherTreesRole(t *testing.T) {
	alone(t)
	moveBetweenRolesOfOneName(t)
}

func TestDuplicatesCostNothingAndADeleteFreesTheNextRequest(t *testing.T) {
	alone(t)
	createDuplicatesAndDelete(t)
}

func TestLimitIsReachedExactlyAndSurvivesAKill(t *testing.T) {
	alone(t)
	fillAndKill(t)
}

func TestOpposingMovesMakeNoCycle(t *testing.T) {
	alone(t)
	opposeMoves(t, admin)
}

func TestSubnamespaceIsUsableInTheVeryNextRequest(t *testing.T) {
	alone(t)
	useSubnamespacesAtOnce(t)
}

func TestThreeReplicasAgreeUnderLoad(t *testing.T) {
	alone(t)
	loadThreeReplicas(t)
}
