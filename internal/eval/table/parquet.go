package table

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"

	"github.com/parquet-go/parquet-go"

	"kvlab/engine/experiment"
)

func (r *reader) readParquet(in, buffered io.Reader) error {
	data, size, err := randomAccess(in, buffered)
	if err != nil {
		return readError(err)
	}
	var rows *parquet.GenericReader[any]
	if err := parquetCall(func() error {
		file, err := parquet.OpenFile(data, size, parquet.SkipBloomFilters(true), parquet.SkipPageIndex(true))
		if err == nil {
			rows = parquet.NewGenericReader[any](file)
		}
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // nothing was written
	fields := rows.Schema().Fields()
	columns := make([]string, len(fields))
	for i, field := range fields {
		columns[i] = Name(field.Name())
	}
	if err := checkColumns(columns); err != nil {
		return err
	}
	for line := 1; int64(line) <= rows.NumRows() && !r.stopped; line++ {
		values, err := nextParquetRow(rows)
		if err != nil {
			return err
		}
		row := Row{Line: line, Columns: columns, Cells: make([]Cell, len(fields))}
		for i, field := range fields {
			row.Cells[i] = parquetCell(values[field.Name()])
		}
		if !row.empty() {
			r.send(row, nil)
		}
	}
	return nil
}

func nextParquetRow(rows *parquet.GenericReader[any]) (map[string]any, error) {
	values, flat := map[string]any{}, make([]parquet.Row, 1)
	return values, parquetCall(func() error {
		if n, err := rows.ReadRows(flat); n == 0 {
			return cmp.Or(err, io.ErrNoProgress)
		}
		return rows.Schema().Reconstruct(&values, flat[0])
	})
}

// randomAccess reads a pipe into memory, since Parquet has its index at the end.
func randomAccess(in, buffered io.Reader) (io.ReaderAt, int64, error) {
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file, info.Size(), nil
		}
	}
	const limit = 1 << 30
	data, err := io.ReadAll(io.LimitReader(buffered, limit+1))
	if len(data) > limit {
		err = errors.New("piped or gzipped Parquet is limited to 1 GiB; give the file itself")
	}
	return bytes.NewReader(data), int64(len(data)), err
}

// parquetCall turns the library's errors, and its panics at damaged files, into bad input.
func parquetCall(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = experiment.Invalidf("the Parquet file cannot be read (%.200s); save it again, or as JSON Lines", err.Error())
		}
	}()
	return call()
}

func parquetCell(value any) Cell {
	switch v := value.(type) {
	case nil:
		return Cell{}
	case string:
		return Cell{Text: v}
	case []byte:
		return Cell{Text: string(v)}
	case float32:
		return floatCell(float64(v), 32)
	case float64:
		return floatCell(v, 64)
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		return Cell{Text: fmt.Sprint(value)}
	}
	cell, _ := jsonCell(string(bytes.TrimSpace(text.Bytes()))) // just encoded
	return cell
}

func floatCell(v float64, bits int) Cell {
	if math.IsNaN(v) {
		return Cell{}
	}
	return Cell{Text: strconv.FormatFloat(v, 'f', -1, bits)}
}
