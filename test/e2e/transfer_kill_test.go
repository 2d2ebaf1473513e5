package e2e

import (
	"bufio"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// transferSteps start the lines that a transfer prints after its first step.
var transferSteps = []string{"Creating", "Migrating", "Saving", "Restoring", "Verifying", "Removing"}

func survivesAKillBefore(t *testing.T, v *voyage, step string) {
	command := v.tenant.pluginCommand(t, v.args(t, "--delete-source")...)
	stderr := succeeds(command.StderrPipe())(t)
	check(t, command.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		t.Log(lines.Text())
		if strings.HasPrefix(lines.Text(), step) {
			check(t, command.Process.Kill())
		}
	}
	check(t, failsWith(command.Wait(), wasKilled))

	v.tenant.plugin(t, v.args(t, "--delete-source")...)
	v.expectArrived(t)
	v.expectRemoved(t)
}

func wasKilled(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && !exit.Exited()
}

// Each run gets one write further, and dies without hearing that it has landed.
func survivesAKillAfterEachWrite(t *testing.T, v *voyage) {
	const writes = 2 + 2*2 + 3 + 2*4 + 2*2 + 2 // namespaces, migrating, plain objects, restoring, deleting, namespaces
	kills := 0
	for ; kills <= writes; kills++ {
		write, output, err := v.runUntil(t, func(*http.Request) bool { return true }, true)
		t.Logf("killed after %s", write)
		if write == "" {
			t.Log(output)
			check(t, err)
			break
		}
	}
	expect(t, equal(kills, writes))
	v.expectArrived(t)
	v.expectRemoved(t)
}

func (v *voyage) killBeforeTargetIsFilled(t *testing.T) {
	_, output, err := v.runUntil(t, func(write *http.Request) bool { return strings.HasSuffix(write.URL.Path, "/roles") }, false)
	t.Log(output)
	check(t, failsWith(err, wasKilled))
}

// runUntil runs the transfer through proxies that kill it at the first write that matches. No later one lands.
func (v *voyage) runUntil(t *testing.T, matches func(*http.Request) bool, letsItLand bool) (write, output string, err error) {
	t.Helper()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	command := v.tenant.pluginCommand(t, v.args(t, "--delete-source", "--kubeconfig", kubeconfig, "--context=source", "--to-kubeconfig=", "--to-context=target")...)
	var printed strings.Builder
	command.Stdout, command.Stderr = &printed, &printed

	var turn sync.Mutex // guards write and command.Process
	config := clientcmdapi.NewConfig()
	for name, side := range map[string]*actor{"source": admin, "target": v.target} {
		forward := httputil.NewSingleHostReverseProxy(succeeds(url.Parse(side.config.Host))(t))
		forward.Transport, forward.FlushInterval, forward.ErrorLog = succeeds(rest.TransportFor(side.config))(t), -1, log.New(io.Discard, "", 0)
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet || r.URL.Query().Has("dryRun") || strings.HasSuffix(r.URL.Path, "accessreviews") || !matches(r) {
				forward.ServeHTTP(w, r)
				return
			}
			turn.Lock()
			defer turn.Unlock()
			if write != "" {
				panic(http.ErrAbortHandler)
			}
			if answer := httptest.NewRecorder(); letsItLand {
				forward.ServeHTTP(answer, r)
				if answer.Code >= http.StatusBadRequest {
					w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
					w.WriteHeader(answer.Code)
					_, _ = answer.Body.WriteTo(w)
					return
				}
			}
			write = name + " " + r.Method + " " + r.URL.Path
			expect(t, command.Process.Kill())
		}))
		defer proxy.Close()
		config.Clusters[name], config.Contexts[name] = &clientcmdapi.Cluster{Server: proxy.URL}, &clientcmdapi.Context{Cluster: name}
	}
	check(t, clientcmd.WriteToFile(*config, kubeconfig))
	turn.Lock()
	err = command.Start()
	turn.Unlock()
	check(t, err)
	err = command.Wait()
	turn.Lock()
	defer turn.Unlock()
	return write, printed.String(), err
}
