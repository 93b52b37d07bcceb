package tab

import (
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// DoubleClick clicks twice on one spot, slowly enough that the page changes in between.
func (tab *Tab) DoubleClick(selector, text string) {
	tab.t.Helper()
	x, y := tab.Locate(selector, text, 0.5, 0.5)
	tab.Do(chromedp.MouseClickXY(x, y))
	tab.Settle()
	tab.Do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

// UseTouch makes the tab a touch screen with no mouse.
func (tab *Tab) UseTouch() {
	tab.t.Helper()
	_, err := chromedp.Call(tab.Ctx, emulation.SetTouchEmulationEnabled, emulation.SetTouchEmulationEnabledParams{Enabled: true})
	tab.check(err)
}

// Tap touches what See waits for.
func (tab *Tab) Tap(selector, text string) {
	tab.t.Helper()
	x, y := tab.Locate(selector, text, 0.5, 0.5)
	for _, touch := range []input.DispatchTouchEventParams{
		{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: x, Y: y}}},
		{Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
	} {
		_, err := chromedp.Call(tab.Ctx, input.DispatchTouchEvent, touch)
		tab.check(err)
	}
}

// Upload chooses a file in an input.
func (tab *Tab) Upload(selector, path string) {
	tab.t.Helper()
	tab.See(selector, "")
	tab.Do(chromedp.SetUploadFiles(selector, []string{path}))
}

// Drop drags a file from outside the browser, and lets go of it over an element.
func (tab *Tab) Drop(selector, path string) {
	tab.t.Helper()
	const copying = 1
	x, y := tab.Locate(selector, "", 0.5, 0.5)
	file := &input.DragData{Items: []*input.DragDataItem{}, Files: []string{path}, DragOperationsMask: copying}
	for _, stage := range []input.DispatchDragEventType{"dragEnter", "dragOver", "drop"} {
		_, err := chromedp.Call(tab.Ctx, input.DispatchDragEvent, input.DispatchDragEventParams{Type: stage, X: x, Y: y, Data: file})
		tab.check(err)
		tab.Settle()
	}
}
