package ui

// Events that package dom adds to the browser's own.
const (
	// Resize has the element's Width. It also comes once when the element appears.
	Resize = "resize"
	// Upload has the Name and the content, in Value, of the file chosen in an input.
	Upload = "upload"
)

// Repeatable is the attribute of a button that takes each of several quick clicks. Any other takes the first.
const Repeatable = "data-repeatable"

// Event is what a handler learns of an event. Each kind fills only its own fields.
type Event struct {
	// Value and Checked are those of a control.
	Value   string
	Checked bool
	Name    string

	// Key is as in KeyboardEvent. Mod is Control or Command.
	Key             string
	Mod, Shift, Alt bool
	// Typing says that the key goes to a control that takes text or arrows, and
	// Pressing that it goes to one that Space or Enter would press.
	Typing, Pressing bool

	// X and Y place the pointer in the element, from 0 to 1.
	X, Y float64
	// Item is the attribute data-item of what was clicked.
	Item             string
	Width, ScrollTop int

	// Handled, set by a handler, keeps the event from the browser and from outer handlers.
	Handled bool
}

// Handler reacts to one kind of event. The page is built again after it.
type Handler struct {
	Event string
	Do    func(*Event)
}

// On returns a Handler.
func On(event string, do func(*Event)) Handler { return Handler{event, do} }

// OnClick returns a Handler that needs no details.
func OnClick(do func()) Handler { return On("click", func(*Event) { do() }) }

func (h Handler) addTo(n *Node) { n.Handlers = append(n.Handlers, h) }
