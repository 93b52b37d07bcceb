package protocol

import "time"

// The routes of task files.
const (
	// RouteUploads gives []Upload, by name.
	RouteUploads = "GET api/v1/uploads"
	// RouteUpload takes a file's bytes and gives the Upload. A name that other bytes
	// have taken gets a number, so nothing is overwritten.
	RouteUpload = "POST api/v1/uploads/{}"
	// RouteDeleteUpload deletes the file. Studies that ran on it keep their reports.
	RouteDeleteUpload = "DELETE api/v1/uploads/{}"
	// RoutePreview takes the YAML or JSON of one task that names a file, and gives a Preview.
	RoutePreview = "POST api/v1/preview"
)

// MaxUploadBytes bounds one uploaded file.
const MaxUploadBytes = 64 << 20

// Upload is a task file that a client has sent.
type Upload struct {
	Name string `json:"name"`
	// Path is what a study calls it.
	Path     string    `json:"path"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"modified"`
}

// Preview is the start of a task's file, as a study would read it. Long texts lose their middle.
type Preview struct {
	// Columns and FirstRow are the file's own, whether or not items can be made of them.
	Columns  []string `json:"columns"`
	FirstRow []string `json:"first_row"`
	// Items are the first few of Count. With More, the file goes on beyond those counted.
	Items []PreviewItem `json:"items"`
	Count int           `json:"count"`
	More  bool          `json:"more,omitempty"`
	// Notes tell of rows that were passed over, and of guesses.
	Notes []string `json:"notes,omitempty"`
	// Problem is why the study would refuse the file. The HTTP status is 200 all the same.
	Problem *Problem `json:"problem,omitempty"`
}

// PreviewItem is one item of a Preview.
type PreviewItem struct {
	ID string `json:"id"`
	// Input is what the model reads before eviction, and Question what it reads after.
	Input    string   `json:"input"`
	Question string   `json:"question,omitempty"`
	Answers  []string `json:"answers,omitempty"`
	Scorer   string   `json:"scorer"`
}
