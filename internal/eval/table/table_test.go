package table

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"kvlab/engine/experiment"
)

// show gives a file's rows as "line:id=text", and its faults in their place.
func show(in io.Reader) string {
	var rows []string
	for row, err := range Read(in, Options{Expect: []string{"id", "long text"}}) {
		if err != nil {
			rows = append(rows, "!"+err.Error())
			continue
		}
		id, _ := row.Get("id")
		text, _ := row.Get("long_text")
		rows = append(rows, fmt.Sprintf("%d:%s=%s", row.Line, id.Text, text.Text))
	}
	return strings.Join(rows, " ")
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return encoded
}

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

const clean = "id,long_text\n1,é\n2,\"a,\"\"b\"\"\nc\"\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	lines := func(first, second int) string { return fmt.Sprintf("%d:1=é %d:2=a,\"b\"\nc", first, second) }
	const one, two = `{"id": 1, "long_text": "é"}`, `{"Long Text": "a,\"b\"\nc", "ID": "2", "more": NaN}`
	for name, c := range map[string]struct{ file, want string }{
		"clean":           {clean, lines(2, 3)},
		"BOM":             {"\uFEFF" + clean, lines(2, 3)},
		"CRLF":            {strings.ReplaceAll(clean, "\n", "\r\n"), lines(2, 3)},
		"CR":              {strings.ReplaceAll(clean, "\n", "\r"), lines(2, 3)},
		"CR CR LF":        {strings.ReplaceAll(clean, "\n", "\r\r\n"), lines(2, 3)},
		"UTF-16":          {utf16(unicode.LittleEndian, unicode.UseBOM, clean), lines(2, 3)},
		"UTF-16BE":        {utf16(unicode.BigEndian, unicode.UseBOM, clean), lines(2, 3)},
		"Windows-1252":    {strings.ReplaceAll(clean, "é", "\xe9"), lines(2, 3)},
		"gzip":            {zipped(clean), lines(2, 3)},
		"semicolons":      {"sep=;\n ID ; Long-Text ;\n1;é;\n2; \"a,\"\"b\"\"\nc\" ;", lines(3, 4)},
		"tabs":            {"id\tlong text\n1\té\n2\t\"a,\"\"b\"\"\nc\"\n", lines(2, 3)},
		"titles":          {"ID\n[Draft] \"Run 5, by id\",\n,\n" + clean + ",\n\n", lines(5, 6)},
		"joined files":    {strings.Replace(clean, "\n2", "\n\uFEFFid,long_text\n2", 1), lines(2, 4)},
		"JSON Lines":      {one + "\r\n\r\n{}\n" + two, lines(1, 4)},
		"titled JSON":     {"# export\n" + one + "\n" + two, lines(2, 3)},
		"fenced CSV":      {"```csv\n" + clean + "```\n", lines(3, 4)},
		"fenced JSON":     {"```json\n" + one + "\n" + two + "\n```\n", lines(2, 3)},
		"array":           {"[\n" + one + ",\n\n" + two + ",\n]", lines(2, 4)},
		"array on a line": {"[" + one + "," + two + "]", lines(1, 1)},
		"pretty objects":  {strings.ReplaceAll(one+"\n"+two, "{", "{\n  "), lines(1, 3)},
		"wrapped array":   {"{\n\"v\": 1, \"data\": [\n" + one + ",\n" + strings.Replace(two, "NaN", "0", 1) + "]}", lines(3, 4)},
		"one column":      {"Long text\na, b; c\n5\" disk\n", `2:=a, b; c 3:=5" disk`},
	} {
		for _, in := range []io.Reader{strings.NewReader(c.file), iotest.OneByteReader(strings.NewReader(c.file))} {
			if got := show(in); got != c.want {
				t.Errorf("%s: got %q, want %q", name, got, c.want)
			}
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for file, want := range map[string][]string{
		"id,long text\n1,0,5\n2,b\n":                  {"!line 2: the row has 3 cells", "3:2=b"},
		"id,long text\n1,\"a\"b\n2,b\n":               {"!line 2: text follows a closing quote", "3:2=b"},
		"id,long text\n1,a\n2,\"b\n3,c\n":             {"2:1=a", "!line 3: a quote opens"},
		"id,ID\n":                                     {`!line 1: column "id" is there twice`},
		"id,long text\n1,\xcf\xf0\xe8\xe2\xe5\xf2\n":  {"!line 2: the text is not UTF-8"},
		"a,b\n1,2\n":                                  {"no header row", `"a,b"`},
		"{\"id\": 1\n{\"id\": x}\n[1]\n{\"id\": 4}\n": {"!line 1: the JSON object does not close", "!line 2: the JSON is not valid", "!line 3: the row is no JSON object", "4:4="},
		"{\"id\": 1, \"id\": 2}":                      {"twice"},
		"[{\"id\": 1},\n{\"id\": 2}":                  {"2:2=", "cut short"},
		" \n":                                         {"empty"},
		"\x00i\x00d":                                  {"UTF-16 with no byte order mark"},
		"PK\x03\x04":                                  {"workbook"},
		"PAR1 and no more":                            {"Parquet"},
		zipped(clean)[:40]:                            {"cannot be read to its end"},
	} {
		got := show(strings.NewReader(file))
		for _, part := range want {
			if !strings.Contains(got, part) {
				t.Errorf("%q gives %q, want %q in it", file, got, part)
			}
		}
	}
}

func TestOverlongRowIsRefused(t *testing.T) {
	if got := show(strings.NewReader("id\n" + strings.Repeat("x", MaxRowBytes+1))); !strings.HasPrefix(got, "!line 2: the row is longer") {
		t.Errorf("got %.80q", got)
	}
}

// The file was written by pyarrow, in two row groups.
func TestParquet(t *testing.T) {
	file, err := os.Open("testdata/pyarrow.parquet")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	var got []string
	for row, err := range Read(file, Options{}) {
		got = append(got, fmt.Sprint(row.Line, row.Cells, err))
	}
	want := []string{
		`1 [{1 false} {0.1 false} {["a","b"] true} {[{"content":"Hi","role":"user"},{"content":null,"role":"assistant"}] true} {true false} {x false}] <nil>`,
		"2 [{2 false} { false} {[] true} { false} {false false} {line\nbreak false}] <nil>",
		`4 [{9007199254740993 false} {1 false} {["<é>"] true} {[] true} { false} {日本 false}] <nil>`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestShare(t *testing.T) {
	for text, want := range map[string]float64{"0,5": 0.5, " .25 ": 0.25, "33,3 %": 0.333, "1,000": 1, "TRUE": 1, "false": 0, "5E-2": 0.05, "−1": -1} {
		if got, ok := (Cell{Text: text}).Share(); !ok || got != want {
			t.Errorf("%q is %g, want %g", text, got, want)
		}
	}
	for _, text := range []string{"", "NaN", "inf", "0x1p-1", "0_1", "0,1,2", "n/a"} {
		if got, ok := (Cell{Text: text}).Share(); ok {
			t.Errorf("%q is %g, want no number", text, got)
		}
	}
}

func TestWriterKeepsTextFromActing(t *testing.T) {
	var b strings.Builder
	w := NewWriter(&b)
	step := 3
	if err := w.Write("=1+1", " @x", "-2", -2, 0.5, "a;b", nil, (*int)(nil), &step, true); err != nil || w.Flush() != nil {
		t.Fatal(err)
	}
	if want := `'=1+1,' @x,'-2,-2,0.5,"a;b",,,3,true` + "\n"; b.String() != want {
		t.Errorf("got %q, want %q", b.String(), want)
	}
}

func FuzzWriterReadsBack(f *testing.F) {
	for _, text := range []string{"", "=cmd|' /C calc'!A0", "'=x", "''-", "'plain", "\t+1", " a\n\n\"b\", ", "＝1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\uFEFF") {
			t.Skip("line ends and encodings are made regular")
		}
		var b bytes.Buffer
		w := NewWriter(&b)
		if w.Write("id", "long_text", "last") != nil || w.Write(1, text, 2) != nil || w.Flush() != nil {
			t.Fatal("cannot write")
		}
		if got := show(&b); got != "2:1="+text {
			t.Errorf("wrote %q, read %q", text, got)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, file := range []string{clean, zipped(clean), `[{"id": "\u00e9", "a": [1, {"b": "]"}]}]`, "{\"d\":[{\"id\":1}]}\n{\"id\":2}", "\xff\xfei\x00d\x00", "id\n['a\\x41' None]", "t\nid;x\r1;\"2\"\r"} {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		for row, err := range Read(bytes.NewReader(file), Options{Expect: []string{"id"}}) {
			if err != nil && !experiment.IsInvalid(err) || err == nil && (row.Line < 1 || len(row.Cells) != len(row.Columns)) {
				t.Errorf("got %+v, %v", row, err)
			}
			for _, cell := range row.Cells {
				if items, ok := cell.List(); !ok && items != nil {
					t.Errorf("%q is no list and has items", cell.Text)
				}
			}
		}
	})
}
