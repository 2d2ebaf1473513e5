package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/client/pkg/v3/logutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// lockWait is longer than the 30 s that a pod is given to shut down.
const lockWait = 40 * time.Second

// shrinkLogSegments sets the size of etcd's WAL files. It does so only once, because the size is a global that a running etcd reads.
var shrinkLogSegments = sync.OnceFunc(func() { wal.SegmentSizeBytes = 8 << 20 })

// Embedded is an etcd that runs in this process.
type Embedded struct {
	Endpoint string
	Stop     func()
	// direct calls the server's functions, with no socket in between.
	direct *clientv3.Client
}

// StartEmbedded runs a one-member etcd that is full at size bytes. It listens only on
// a socket in a private folder: whoever could reach it could rewrite the ledger.
func StartEmbedded(ctx context.Context, dataDir string, size int64) (_ *Embedded, err error) {
	lock, err := lockDataDir(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = lock.Close()
		}
	}()
	logging := logutil.DefaultZapLoggerConfig
	logging.Level = zap.NewAtomicLevelAt(zap.ErrorLevel)
	logger, err := logging.Build()
	if err != nil {
		return nil, fmt.Errorf("making the embedded etcd's logger: %w", err)
	}
	// The socket is not in dataDir, whose path may be longer than a socket's can be.
	socketDir, err := os.MkdirTemp("", "copse-etcd-")
	if err != nil {
		return nil, fmt.Errorf("making a folder for the embedded etcd's socket: %w", err)
	}
	removeSocket := func() {
		if err := os.RemoveAll(socketDir); err != nil {
			klog.FromContext(ctx).Error(err, "Could not remove the embedded etcd's socket")
		}
	}
	socket := url.URL{Scheme: "unix", Path: filepath.Join(socketDir, "socket")}

	config := embed.NewConfig()
	config.Dir = filepath.Join(dataDir, "etcd")
	config.ListenClientUrls = []url.URL{socket}
	config.QuotaBackendBytes = size
	config.ListenPeerUrls = nil
	config.EnableGRPCGateway = false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	config.WatchProgressNotifyInterval = 5 * time.Second
	// The defaults suit a member with peers. A lone member need not wait for others when it starts,
	// nor keep a log for them, which it would hold in memory and read again.
	config.TickMs, config.ElectionMs = 20, 100
	config.SnapshotCount, config.SnapshotCatchUpEntries, config.MaxWalFiles = 500, 100, 1
	shrinkLogSegments()

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		removeSocket()
		return nil, fmt.Errorf("starting the embedded etcd in %s: %w", dataDir, err)
	}
	direct, closeDirect := directClient(etcd.Server)
	stop := func() {
		closeDirect()
		logging.Level.SetLevel(zap.FatalLevel) // it reports the closing of its own listeners as errors
		etcd.Close()
		_ = lock.Close()
		removeSocket()
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return &Embedded{Endpoint: socket.String(), Stop: stop, direct: direct}, nil
	case <-etcd.Server.StopNotify():
		err = errors.New("it stopped; see the log")
	case <-ctx.Done():
		err = ctx.Err()
	}
	stop()
	return nil, fmt.Errorf("waiting for the embedded etcd in %s: %w", dataDir, err)
}

// lockDataDir locks the data folder. A deleted pod's replacement starts while that pod is still shutting down, so it waits for the lock:
// if it failed, the kubelet would start it again only after a back-off. etcd would wait too, but for ever and in silence.
func lockDataDir(ctx context.Context, dataDir string) (*fileutil.LockedFile, error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("set --data-dir to a writable folder, or set --etcd-servers: %w", err)
	}
	sayWaiting := sync.OnceFunc(func() {
		klog.FromContext(ctx).Info("Waiting for another Copse to release --data-dir", "folder", dataDir, "atMost", lockWait)
	})
	var lock *fileutil.LockedFile
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, lockWait, true, func(context.Context) (isLocked bool, err error) {
		lock, err = fileutil.TryLockFile(filepath.Join(dataDir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
		if errors.Is(err, fileutil.ErrLocked) {
			sayWaiting()
			return false, nil
		}
		return true, err
	})
	if wait.Interrupted(err) {
		return nil, fmt.Errorf("--data-dir %s is in use by another Copse; stop that one, or run several with --etcd-servers", dataDir)
	} else if err != nil {
		return nil, fmt.Errorf("locking --data-dir: %w", err)
	}
	return lock, nil
}
