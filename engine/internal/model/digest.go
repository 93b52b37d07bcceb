package model

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
)

// textFiles decide how text becomes tokens.
var textFiles = []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}

var sha256Name = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Digest identifies the model by content: its description, end tokens, weights, tokenizer
// and template. Equal files give an equal digest wherever they lie. The first call
// reads all the weights, unless they are in the hub's cache.
func (c *Checkpoint) Digest() (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.digest != "" {
		return c.digest, nil
	}
	if c.shards == nil {
		return "", errors.New("the model is closed")
	}
	w, d := c.Weights, *c.description
	var list bytes.Buffer
	// Stored runs are keyed by digests, so these three lines never change. They take
	// their fields out of d, and whatever d has left follows them.
	fmt.Fprintln(&list, "kvlab model 1")
	fmt.Fprintln(&list, take(&d.Layers), take(&d.Hidden), take(&d.FFN), take(&d.Vocab),
		take(&d.Heads), take(&d.KVHeads), take(&d.HeadSize), take(&d.Context), take(&d.NormEps))
	fmt.Fprintln(&list, take(&d.InvFreq), c.EOS, &w.Embed.Data[0] == &w.Output.Data[0])
	listFields(&list, "", reflect.ValueOf(d))
	for _, s := range c.shards {
		fmt.Fprintln(&list, "weights", s.sum(c.dir))
	}
	for _, name := range textFiles {
		data, err := os.ReadFile(filepath.Join(c.dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", err
		}
		fmt.Fprintln(&list, name, hexSum(data))
	}
	c.digest = hexSum(list.Bytes())
	return c.digest, nil
}

func take[T any](field *T) (value T) {
	value, *field = *field, value
	return value
}

// listFields writes a line for each exported value that is not zero, so a field that
// is added to a description changes the digests of only the models that use it.
func listFields(list io.Writer, path string, v reflect.Value) {
	switch {
	case v.IsZero():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				listFields(list, path+"."+field.Name, v.Field(i))
			}
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			listFields(list, fmt.Sprintf("%s[%d]", path, i), v.Index(i))
		}
	default:
		fmt.Fprintln(list, path, v)
	}
}

// sum is the file's SHA-256, which is also its name among the hub cache's blobs.
func (s *shard) sum(dir string) string {
	if target, err := filepath.EvalSymlinks(filepath.Join(dir, s.name)); err == nil {
		if name := filepath.Base(target); filepath.Base(filepath.Dir(target)) == "blobs" && sha256Name.MatchString(name) {
			return name
		}
	}
	return hexSum(s.data)
}

func hexSum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
