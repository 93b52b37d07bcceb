package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"kvlab/engine/experiment"
)

var errChecksum = errors.New("its content does not match its checksum, so it was discarded; try again")

// download brings one blob into the cache, through a partial file that outlives a
// failure. Some cluster file systems ignore locks, so it also bears a second writer:
// each byte is written at its own offset, and what is verified is the file itself.
type download struct {
	*client
	commit, file, blob string
	info               fileInfo

	partial  *os.File
	done     int64
	reported time.Time
}

func (d *download) partialPath() string { return d.blob + ".incomplete" }

func (d *download) run(ctx context.Context) error {
	if d.blobIsSound() {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(d.blob), 0o777); err != nil {
		return err
	}
	var err error
	if d.partial, err = os.OpenFile(d.partialPath(), os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return err
	}
	if err := cmp.Or(d.fill(ctx), d.partial.Sync(), d.partial.Close()); err != nil {
		return err
	}
	if d.blobIsSound() {
		return nil // a second writer has renamed the file
	}
	return os.Rename(d.partialPath(), d.blob)
}

func (d *download) blobIsSound() bool {
	f, err := os.Open(d.blob)
	if err != nil {
		return false
	}
	defer f.Close()
	return d.isSound(f)
}

func (d *download) isSound(f *os.File) bool {
	sum := sha256.New()
	if len(d.info.hash) == 2*sha1.Size {
		sum = sha1.New() // small files are named as git names them
		fmt.Fprintf(sum, "blob %d\x00", d.info.size)
	}
	_, err := io.Copy(sum, io.NewSectionReader(f, 0, d.info.size+1))
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == d.info.hash
}

// fill completes the partial file. If what an earlier run left there was bad, it starts again.
func (d *download) fill(ctx context.Context) (err error) {
	if d.done, err = d.partial.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	for resumed := d.done > 0; ; resumed = false {
		if err := d.receiveAll(ctx); err != nil || d.isSound(d.partial) {
			return err
		}
		d.done = 0
		if err := d.partial.Truncate(0); err != nil || !resumed {
			return cmp.Or(err, errChecksum)
		}
	}
}

// receiveAll goes on for as long as attempts get further.
func (d *download) receiveAll(ctx context.Context) error {
	furthest, failures := d.done, 0
	for d.done < d.info.size {
		err := d.receive(ctx)
		if err == nil || isFinal(err) {
			return err
		}
		if d.waitOut(ctx, err) {
			continue
		}
		failures++
		if d.done > furthest {
			furthest, failures = d.done, 0
		}
		if !pause(ctx, failures) {
			return fmt.Errorf("cut off after %d of %d bytes (%w); run again to resume", d.done, d.info.size, err)
		}
	}
	return nil
}

func (d *download) receive(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(d.patience, func() { cancel(d.silence()) })
	defer watchdog.Stop()
	resp, err := d.request(ctx, http.MethodGet, d.commit, d.file, d.done)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusPartialContent {
		d.done = 0
	}
	buffer := make([]byte, 256<<10)
	for d.done < d.info.size {
		watchdog.Reset(d.patience)
		n, readErr := resp.Body.Read(buffer[:min(int64(len(buffer)), d.info.size-d.done)])
		watchdog.Stop() // a slow disk is not the hub's silence
		if _, err := d.partial.WriteAt(buffer[:n], d.done); err != nil {
			return err
		}
		d.done += int64(n)
		d.report(d.done)
		if readErr != nil && d.done < d.info.size {
			return cmp.Or(context.Cause(ctx), readErr)
		}
	}
	return nil
}

func (d *download) report(done int64) {
	if d.progress != nil && (done == d.info.size || time.Since(d.reported) > 100*time.Millisecond) {
		d.reported = time.Now()
		d.progress(experiment.Progress{Phase: "download", Detail: d.file, Done: done, Total: d.info.size})
	}
}

// reportOther shows how far the holder of the blob's lock has got.
func (d *download) reportOther() {
	if info, err := os.Stat(d.partialPath()); err == nil {
		d.report(min(info.Size(), d.info.size))
	}
}
