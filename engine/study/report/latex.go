package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"kvlab/engine/study/internal/words"
)

// latexRows is the most rows of one float, so that it fits a page with its caption.
const latexRows = 32

// WriteLaTeX writes tables as floats, to \input into a document. They need no package,
// and each fits the text of the class article: a wide one is set in smaller type, and
// then with its widest columns wrapped.
func WriteLaTeX(w io.Writer, sections []Section) error {
	var out strings.Builder
	for _, s := range sections {
		layout := s.fit()
		rows := s.cells(typesettable)
		caption := latex(strings.Join(append([]string{s.Title + "."}, s.Notes...), " "))
		for part := range slices.Chunk(rows[1:], max(1, latexRows/layout.lines)) {
			fmt.Fprintf(&out, "\\begin{table}[htbp]\n\\centering\n\\caption{%s}\n\\medskip\n%s\n\\setlength{\\tabcolsep}{%gpt}\n",
				caption, layout.size, layout.gap/2)
			fmt.Fprintf(&out, "\\begin{tabular}{@{}%s@{}}\n\\hline\n%s\\hline\n", layout.columns, layout.row(rows[0]))
			for _, cells := range part {
				out.WriteString(layout.row(cells))
			}
			out.WriteString("\\hline\n\\end{tabular}\n\\end{table}\n\n")
			caption = latex(s.Title + ", continued.")
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// latexSize is a size of type, with the width of its em and the gap between columns, in points.
type latexSize struct {
	size    string
	em, gap float64
}

var latexSizes = []latexSize{{`\small`, 9.3, 10}, {`\footnotesize`, 8.5, 8}, {`\scriptsize`, 8, 5}}

// articleWidth is that of the text in the class article at 10 points, less a little for error.
const articleWidth = 338

// latexLayout is how a table is made to fit.
type latexLayout struct {
	latexSize
	columns string
	// wrapped has, for each column that wraps, how its lines are aligned.
	wrapped []string
	// widest is the width of those columns, in ems.
	widest float64
	// lines is about the most that a row takes.
	lines int
}

func (s Section) fit() latexLayout {
	widths, total := make([]float64, len(s.Columns)), 0.0
	for _, cells := range s.cells(typesettable) {
		for i, cell := range cells {
			widths[i] = max(widths[i], ems(cell))
		}
	}
	for _, width := range widths {
		total += width
	}
	layout := latexLayout{lines: 1, wrapped: make([]string, len(widths))}
	var room float64
	for _, size := range latexSizes {
		layout.latexSize = size
		room = (articleWidth - size.gap*float64(len(widths)-1)) / size.em
		if total <= room {
			break
		}
	}
	widest := widestAllowed(widths, room)
	layout.widest = widest
	for i, c := range s.Columns {
		if widths[i] <= widest {
			layout.columns += c.alignment("l", "r")
			continue
		}
		layout.columns += fmt.Sprintf("p{%.0fpt}", widest*layout.em)
		layout.wrapped[i] = c.alignment(`\raggedright `, `\raggedleft `)
		layout.lines = max(layout.lines, 1+int(widths[i]/widest))
	}
	return layout
}

// widestAllowed is the width to which the widest columns must be cut, so that all fit the room.
func widestAllowed(widths []float64, room float64) float64 {
	for i, width := range slices.Sorted(slices.Values(widths)) {
		if share := room / float64(len(widths)-i); width > share {
			return max(1, share)
		}
		room -= width
	}
	return math.Inf(1)
}

// ems is about the width of a text in Computer Modern, and seldom less.
func ems(text string) (width float64) {
	for _, r := range text {
		switch {
		case strings.ContainsRune("MW…→—", r):
			width++
		case strings.ContainsRune("m%#", r):
			width += 0.84
		case unicode.IsUpper(r) || strings.ContainsRune("w+=<>@&−≥≤≠≈±×", r):
			width += 0.78
		case strings.ContainsRune("bdhnpukqvxy-", r):
			width += 0.56
		case strings.ContainsRune(".,:;il'[]", r):
			width += 0.28
		case strings.ContainsRune(" fjrst()", r):
			width += 0.38
		default:
			width += 0.5
		}
	}
	return width
}

func (l latexLayout) row(cells []string) string {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = latex(cell)
		if l.wrapped[i] != "" {
			texts[i] = l.wrapped[i] + l.breakable(cell)
		}
	}
	return strings.Join(texts, " & ") + ` \tabularnewline` + "\n"
}

// breakable lets a word that is wider than its column, such as a path, wrap anywhere.
func (l latexLayout) breakable(cell string) string {
	var parts []string
	for word := range strings.FieldsSeq(cell) {
		pieces := []string{word}
		if ems(word) > l.widest {
			pieces = strings.Split(word, "")
		}
		for i, piece := range pieces {
			pieces[i] = latex(piece)
		}
		parts = append(parts, strings.Join(pieces, `\allowbreak{}`))
	}
	return strings.Join(parts, " ")
}

var latexSigns = map[rune]string{
	'\\': `\textbackslash{}`, '{': `\{`, '}': `\}`, '$': `\$`, '&': `\&`, '#': `\#`, '%': `\%`, '_': `\_`,
	'^': `\^{}`, '~': `\~{}`, '<': `$<$`, '>': `$>$`, '|': `$|$`, '"': `''`, '–': `--`, '…': `\ldots{}`, '−': `$-$`,
	'[': `{[}`, '*': `{*}`, // at the start of a row, either would be read as part of the last row's end
	'≥': `$\geq$`, '≤': `$\leq$`, '≠': `$\neq$`, '≈': `$\approx$`, '±': `$\pm$`, '×': `$\times$`, '·': `$\cdot$`, '→': `$\rightarrow$`,
	'α': `$\alpha$`, 'β': `$\beta$`, 'γ': `$\gamma$`, 'δ': `$\delta$`, 'ε': `$\varepsilon$`, 'η': `$\eta$`, 'θ': `$\theta$`, 'κ': `$\kappa$`,
	'λ': `$\lambda$`, 'μ': `$\mu$`, 'π': `$\pi$`, 'ρ': `$\rho$`, 'σ': `$\sigma$`, 'τ': `$\tau$`, 'φ': `$\varphi$`, 'ω': `$\omega$`,
	'Δ': `$\Delta$`, 'Σ': `$\Sigma$`, '“': "``", '”': `''`, '‘': "`", '’': `'`, '—': `---`,
	'ä': `\"a`, 'ö': `\"o`, 'ü': `\"u`, 'Ä': `\"A`, 'Ö': `\"O`, 'Ü': `\"U`, 'ß': `\ss{}`, 'é': `\'e`, 'è': "\\`e", 'à': "\\`a", 'ñ': `\~n`, 'ç': `\c{c}`,
}

// typesettable gives each character that plain LaTeX may lack by its code point.
func typesettable(text string) string {
	var out strings.Builder
	for _, r := range words.OneLine(text) {
		if r < utf8.RuneSelf || latexSigns[r] != "" {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "[%U]", r)
		}
	}
	return out.String()
}

// latex escapes text.
func latex(text string) string {
	var out strings.Builder
	runes := []rune(typesettable(text))
	for i, r := range runes {
		minus := r == '-' && (i == 0 || runes[i-1] == ' ') && i+1 < len(runes) && runes[i+1] >= '0' && runes[i+1] <= '9'
		switch {
		case minus:
			out.WriteString(latexSigns['−'])
		case latexSigns[r] != "":
			out.WriteString(latexSigns[r])
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
