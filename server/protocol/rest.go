package protocol

import (
	"encoding/json"
	"net/url"
	"strings"
	"time"

	"kvlab/engine/experiment"
)

// The routes, each as "METHOD path". Paths are relative to the server's root, which
// may be a sub-path. Bodies are JSON unless stated; a refusal has a Problem.
//
// Routes marked "link" need no token: the ID in the path is the permission.
const (
	// RouteSocket opens the websocket.
	RouteSocket = "GET api/v1/ws"
	// RouteInfo gives Info. Without a token it gives only what a link's holder needs.
	RouteInfo = "GET api/v1/info"
	// RouteSession takes a Session, and sets a cookie that stands for the token.
	RouteSession = "POST api/v1/session"
	// RouteSignOut removes that cookie.
	RouteSignOut = "DELETE api/v1/session"
	// RoutePolicies gives []experiment.Card. It needs no token.
	RoutePolicies = "GET api/v1/policies"
	// RouteSchema gives the JSON Schema named request, frame, spec, result, run, info,
	// check, share, link, served or notebook. It needs no token.
	RouteSchema = "GET api/v1/schemas/{}"
	// RouteCheck takes the YAML or JSON text of a spec (kind "experiment") or of a
	// study (kind "study") and gives a Check. It runs and downloads nothing.
	RouteCheck = "POST api/v1/check/{}"

	// RouteRuns gives []Summary, newest first. It reads the query keys limit and offset.
	RouteRuns = "GET api/v1/runs"
	// RouteRun (link) gives the Run, finished or not.
	RouteRun = "GET api/v1/runs/{}"
	// RouteView (link) gives a View of an experiment, finished or not; see View.Path.
	RouteView = "GET api/v1/runs/{}/views/{}"
	// RouteReport (link) gives a finished study's report as one HTML file.
	RouteReport = "GET api/v1/runs/{}/report"
	// RouteDeleteRun stops a run, and deletes it with its text and all its links.
	RouteDeleteRun = "DELETE api/v1/runs/{}"

	// RouteShare takes a Share and gives a new Link, whose runs pruning keeps.
	RouteShare = "POST api/v1/links"
	// RouteLinks gives the []Link that RouteShare made, newest first, without Text and Cells.
	// The query key experiment, a link, or notebook, a name, keeps those to that one.
	RouteLinks = "GET api/v1/links"
	// RouteLink (link) gives the Link. The page at e/ID starts from it.
	RouteLink = "GET api/v1/links/{}"
	// RouteRevoke ends a link, and those of its cells.
	RouteRevoke = "DELETE api/v1/links/{}"
	// RouteExport (link) gives one HTML file that works offline. It and the next two
	// routes read the query key place, for Link.Place.
	RouteExport = "GET api/v1/links/{}/export"
	// RouteBundle (link) gives the data of that file, a zip archive.
	RouteBundle = "GET api/v1/links/{}/bundle"
	// RouteExportShare takes a Share and gives its HTML file, without making a link.
	RouteExportShare = "POST api/v1/export"

	// RouteNotebooks gives []Notebook without Text: the user's, then the shipped ones.
	RouteNotebooks = "GET api/v1/notebooks"
	// RouteCreateNotebook takes Name and Text and gives the Notebook. A name that
	// is taken gets a number, so nothing is overwritten.
	RouteCreateNotebook = "POST api/v1/notebooks"
	// RouteNotebook gives the Notebook.
	RouteNotebook = "GET api/v1/notebooks/{}"
	// RouteSaveNotebook takes Text and the Version that it was edited from, and gives
	// the Notebook without Text once it is on disk. If the file has another version
	// by now, the answer is CodeConflict and nothing is written. Saving a shipped
	// notebook makes the user's own copy, which hides it until the copy is deleted.
	RouteSaveNotebook = "PUT api/v1/notebooks/{}"
	// RouteRenameNotebook takes the new Name and gives the Notebook. A name that is
	// taken is CodeConflict, as is a Version, if one is given, that the file no longer has.
	RouteRenameNotebook = "PATCH api/v1/notebooks/{}"
	// RouteDeleteNotebook deletes the file. With the query key version, it does so only if the file has that.
	RouteDeleteNotebook = "DELETE api/v1/notebooks/{}"
)

// Expand returns a route's method and its path, with each {} filled by one of args.
func Expand(route string, args ...string) (method, path string) {
	method, path, _ = strings.Cut(route, " ")
	for _, arg := range args {
		path = strings.Replace(path, "{}", url.PathEscape(arg), 1)
	}
	return method, path
}

// Info describes the server.
type Info struct {
	API     int    `json:"api"`
	Version string `json:"version"`
	// Authorized is false if the server wants a token that the request lacks. The
	// client can then read links, and the fields after Loopback are empty.
	Authorized bool `json:"authorized"`
	// Loopback says that only this machine reaches the server, and so its links.
	Loopback bool   `json:"loopback"`
	Device   string `json:"device,omitempty"`
	// Models starts with the default, which runs a spec that names none.
	Models []Model `json:"models,omitempty"`
	// AnyHubModel says that any hub id is allowed beside Models.
	AnyHubModel bool `json:"any_hub_model,omitempty"`
	// Files says that studies and certificates may name files in the operator's folders.
	Files bool `json:"files,omitempty"`
	// Generators and Scorers are those that a study's tasks may name.
	Generators []string `json:"generators,omitempty"`
	Scorers    []string `json:"scorers,omitempty"`
	// HasToken says that the server has a token, so that there is a session to end.
	HasToken bool `json:"has_token,omitempty"`
	// Serves says that the operator has named policies or certificates, which RouteServed lists.
	Serves bool   `json:"serves,omitempty"`
	Limits Limits `json:"limits,omitzero"`
}

// Model is a model that clients may name.
type Model struct {
	Name string `json:"name"`
	// Download says that the first run will download it.
	Download bool `json:"download"`
}

// Limits are what a server refuses to exceed.
type Limits struct {
	// FrameBytes bounds a frame from a client, and the body of a request.
	FrameBytes int64 `json:"frame_bytes"`
	// Depth bounds the nesting of values in a spec.
	Depth        int `json:"depth"`
	PromptTokens int `json:"prompt_tokens"`
	Lanes        int `json:"lanes"`
	Steps        int `json:"steps"`
	// Rate bounds a client's frames and requests in a second, after a burst of ten seconds' worth.
	Rate int `json:"rate"`
	// Sockets bounds the open sockets, and Streams the open streams of each.
	Sockets int `json:"sockets"`
	Streams int `json:"streams"`
	// Running bounds the experiments in the engine, beside one study. Queue bounds what waits.
	Running int `json:"running"`
	Queue   int `json:"queue"`
	// RecordingBytes bounds the memory that one run's recording could take, and StoredBytes the database.
	RecordingBytes int64 `json:"recording_bytes"`
	StoredBytes    int64 `json:"stored_bytes"`
}

// Session is the body of RouteSession.
type Session struct {
	Token string `json:"token"`
}

// Check is what can be said of a spec or a study without running it.
type Check struct {
	// Problem is why it cannot run, if so. The HTTP status is 200 all the same.
	Problem *Problem `json:"problem,omitempty"`
	// Model would run it, and Download says that it would be downloaded first.
	Model    string `json:"model,omitempty"`
	Download bool   `json:"download,omitempty"`
	// PromptTokens and Lanes are set for a spec whose model is in memory.
	PromptTokens int                   `json:"prompt_tokens,omitempty"`
	Lanes        []experiment.LanePlan `json:"lanes,omitempty"`
	// Experiment links to the newest run of the same spec or study that is
	// StateRunning or StateDone, if there is one. So results come back after a reload.
	Experiment string `json:"experiment,omitempty"`
	State      string `json:"state,omitempty"`
	// Stopped is how far a study came that has only been cut short. Sent again, it goes on from there.
	Stopped *experiment.Progress `json:"stopped,omitempty"`
}

// The kinds of a Link. A Run has one of the first two.
const (
	KindExperiment = "experiment"
	KindStudy      = "study"
	KindNotebook   = "notebook"
)

// The states of a Run.
const (
	// StateRunning includes waiting in the queue.
	StateRunning = "running"
	StateDone    = "done"
	// StateFailed includes a cancelled run and one that a stop of the server cut short.
	StateFailed = "failed"
)

// Summary is a line in the list of runs.
type Summary struct {
	// ID is a link to the run.
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	State   string    `json:"state"`
	Created time.Time `json:"created"`
	Model   string    `json:"model"`
	// Title is the start of the prompt, or a study's name.
	Title string `json:"title"`
	// Bytes is what it takes in the database. Shared says that pruning keeps it.
	Bytes  int64 `json:"bytes"`
	Shared bool  `json:"shared"`
}

// Run is an experiment or a study, as far as it has come.
type Run struct {
	Summary
	// Problem says why it is StateFailed. The steps up to the failure are kept.
	Problem *Problem `json:"problem,omitempty"`

	Spec *experiment.Spec `json:"spec,omitempty"`
	// Plan is nil until the model has read the prompt.
	Plan *experiment.Plan `json:"plan,omitempty"`
	// Steps counts the recorded steps.
	Steps int    `json:"steps"`
	Turns []Turn `json:"turns,omitempty"`
	// LedgerBytes is the size of ViewLedger for all heads, summed over the lanes.
	// A page fetches the ledgers if they are small, and else asks for tiles.
	LedgerBytes int64 `json:"ledger_bytes,omitempty"`
	// Watches lists the stored replays.
	Watches []experiment.Watch `json:"watches,omitempty"`
	Result  *experiment.Result `json:"result,omitempty"`

	// Study is the text of a study, and Report its report as kvlab study --json prints it.
	Study  string          `json:"study,omitempty"`
	Report json.RawMessage `json:"report,omitempty"`
}

// Share names what to share or export: a run by Experiment, or a notebook by the rest.
type Share struct {
	Experiment string `json:"experiment,omitempty"`
	Name       string `json:"name,omitempty"`
	// Text is the notebook as it stands; later edits are not shared.
	Text string `json:"text,omitempty"`
	// Cells has a link's ID for each runnable cell in order, or "" for one with no result.
	Cells []string `json:"cells,omitempty"`
}

// Link lets its holder read one thing, at e/ID, and run nothing.
type Link struct {
	// ID is 128 random bits. Unless Kind is KindNotebook, RouteRun takes it.
	ID      string    `json:"id"`
	Kind    string    `json:"kind"`
	Created time.Time `json:"created"`
	// Name is a notebook's name or a run's title.
	Name string `json:"name"`
	Text string `json:"text,omitempty"`
	// Cells is as in Share, but with new links that are revoked with this one.
	Cells []string `json:"cells,omitempty"`
	// Place, in an export, is the view that it opens at, written as the page's address has it after the #.
	Place string `json:"place,omitempty"`
}

// Notebook is a Markdown file.
type Notebook struct {
	// Name is the file's name, with ".md", which a client may leave out.
	Name string `json:"name"`
	// Title is the first heading.
	Title string `json:"title,omitempty"`
	Text  string `json:"text,omitempty"`
	// Version changes whenever the text does, on disk too.
	Version  string    `json:"version,omitempty"`
	Modified time.Time `json:"modified,omitzero"`
	// Shipped marks a notebook that comes with kvlab and has not been edited.
	Shipped bool `json:"shipped,omitempty"`
}
