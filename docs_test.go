package kvlab_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/engine/tune"
)

var (
	fenced      = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	codeSpan    = regexp.MustCompile("`[^`\n]+`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)|(?:src|srcset)="([^"]+)"`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	tuneKey     = regexp.MustCompile(`(?m)^tune:`)
	studyKey    = regexp.MustCompile(`(?m)^tasks:`)
)

// manual gives the text of the README and of each page, by path.
func manual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("docs/*.md")
	pages := map[string]string{}
	for _, path := range append(paths, "README.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

func anchors(page string) (all []string) {
	for _, h := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		prose := codeSpan.ReplaceAllString(fenced.ReplaceAllString(page, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			if strings.HasPrefix(match[1], "https://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1]+match[2], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading #%s", path, target, anchor)
			}
		}
		if path != "README.md" && !strings.Contains(pages["README.md"], "]("+filepath.ToSlash(path)+")") {
			t.Errorf("the README does not list %s", path)
		}
	}
}

func TestSpecsInTheManualParse(t *testing.T) {
	for path, page := range manual(t) {
		for _, block := range fenced.FindAllStringSubmatch(page, -1) {
			var err error
			switch {
			case block[1] != "yaml":
			case tuneKey.MatchString(block[2]):
				_, err = tune.Parse([]byte(block[2]))
			case studyKey.MatchString(block[2]):
				_, err = study.Parse([]byte(block[2]))
			default:
				_, err = experiment.Parse([]byte(block[2]))
			}
			if err != nil {
				t.Errorf("%s: %v, in:\n%s", path, err, block[2])
			}
		}
	}
}
