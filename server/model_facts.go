package server

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"kvlab/engine"
	"kvlab/server/protocol"
)

// inspectTime bounds the wait for a config that must be downloaded.
const inspectTime = 20 * time.Second

func (s *Server) modelChoices(*http.Request) (choices []protocol.Model, _ error) {
	names := s.listedModels()
	if len(s.options.Models) == 0 {
		folders, _ := os.ReadDir(engine.CacheDir()) // without a cache there is nothing to add
		for _, folder := range folders {
			name, isModel := strings.CutPrefix(folder.Name(), "models--")
			name = strings.Replace(name, "--", "/", 1)
			if isModel && !slices.Contains(names, name) && engine.Local(name) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		choices = append(choices, protocol.Model{Name: name, Download: !engine.Local(name)})
	}
	return choices, nil
}

func (s *Server) modelFacts(r *http.Request) (facts protocol.ModelFacts, err error) {
	if facts.Name, err = s.allowModel(r.URL.Query().Get("model")); err != nil {
		return facts, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), inspectTime)
	defer cancel()
	info, err := engine.Inspect(ctx, facts.Name, nil)
	if err != nil && ctx.Err() != nil {
		return facts, fmt.Errorf("the hub did not give the config of %s within %s; check the server's network", facts.Name, inspectTime)
	} else if err != nil {
		return facts, err
	}
	facts.Download = !engine.Local(facts.Name)
	facts.Parameters, facts.WeightBytes, facts.Context = info.Parameters, info.WeightBytes, info.Config.Context
	model, release := s.models.loaded(modelKey{name: facts.Name})
	defer release()
	facts.Loaded = model != nil
	if device, ok := s.options.Engine.Backend.(interface{ FreeBytes() int64 }); ok {
		facts.FreeBytes = device.FreeBytes()
	}
	return facts, nil
}
