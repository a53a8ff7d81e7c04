package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/streamhost/streamhost/core"
)

const startTimeout = time.Minute

// springBinding has the shape of an entry of Spring's /actuator/bindings.
type springBinding struct {
	BindingName  string            `json:"bindingName"`
	Name         string            `json:"name"`
	Group        *string           `json:"group"`
	Pausable     bool              `json:"pausable"`
	State        core.State        `json:"state"`
	Paused       bool              `json:"paused"`
	Input        bool              `json:"input"`
	BinderName   string            `json:"binderName"`
	BinderType   string            `json:"binderType"`
	ExtendedInfo map[string]string `json:"extendedInfo"`
}

// listBindings answers with an array even for one name, as Spring does.
func (h *handler) listBindings(w http.ResponseWriter, r *http.Request) {
	name, all := r.PathValue("name"), []springBinding{}
	for _, b := range h.bindings() {
		if name != "" && name != b.Name {
			continue
		}
		entry := springBinding{
			BindingName: b.Name, Name: b.Destination, Pausable: !b.Dynamic, State: b.State, Paused: b.State == core.Paused,
			Input: b.Input, BinderName: b.Binder, BinderType: b.BinderType,
			ExtendedInfo: map[string]string{"bindingDestination": b.Destination},
		}
		if b.Group != "" {
			entry.Group = &b.Group
		}
		all = append(all, entry)
	}
	reply(w, http.StatusOK, all)
}

func (h *handler) changeState(w http.ResponseWriter, r *http.Request) {
	var body struct{ State string }
	if !read(w, r, &body) {
		return
	}
	// A caller that hangs up must not cut a drain short.
	ctx, name := context.WithoutCancel(r.Context()), r.PathValue("name")
	var err error
	switch strings.ToUpper(body.State) {
	case "STARTED":
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		err = h.host.StartBinding(ctx, name)
	case "STOPPED":
		err = h.host.StopBinding(ctx, name)
	case "PAUSED":
		err = h.unlessStopped(name, h.host.Pause)
	case "RESUMED":
		err = h.unlessStopped(name, h.host.Resume)
	default:
		fail(w, http.StatusBadRequest, errors.New(`"state" must be STARTED, STOPPED, PAUSED or RESUMED`))
		return
	}
	switch {
	case errors.Is(err, core.ErrUnknownBinding):
		fail(w, http.StatusNotFound, err)
	case err != nil:
		fail(w, http.StatusConflict, err)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// unlessStopped refuses a change that would do nothing, so that nobody takes a stopped input for resumed.
func (h *handler) unlessStopped(name string, change func(string) error) error {
	if slices.ContainsFunc(h.bindings(), func(b core.BindingStatus) bool { return b.Name == name && b.Input && b.State == core.Stopped }) {
		return fmt.Errorf("binding %q is stopped; set it to STARTED first", name)
	}
	return change(name)
}
