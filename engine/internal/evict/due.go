package evict

// Due reports whether the lane would change its cache at this moment if its budget were small enough.
func (l *Lane) Due(v *View) bool {
	for _, s := range l.stages {
		onlyPrompt := v.Step == 0
		if s.fires(v) && (!s.KeepPrompt || !onlyPrompt) {
			return true
		}
	}
	return l.Narrows(v)
}
