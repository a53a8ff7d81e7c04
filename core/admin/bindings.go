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
	"github.com/streamhost/streamhost/core/internal/host"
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
	var body struct {
		State string
		// Input chooses between an input and an output of one name.
		Input *bool
	}
	if !read(w, r, &body) {
		return
	}
	side := host.EitherSide
	if body.Input != nil && *body.Input {
		side = host.InputSide
	} else if body.Input != nil {
		side = host.OutputSide
	}
	// A caller that hangs up must not cut a drain short.
	ctx, name := context.WithoutCancel(r.Context()), r.PathValue("name")
	var err error
	switch state := strings.ToUpper(body.State); state {
	case "STARTED":
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		err = h.inner.StartBinding(ctx, name, side)
	case "STOPPED":
		err = h.inner.StopBinding(ctx, name, side)
	case "PAUSED", "RESUMED":
		err = h.setPaused(name, side, state == "PAUSED")
	default:
		fail(w, http.StatusBadRequest, errors.New(`"state" must be STARTED, STOPPED, PAUSED or RESUMED`))
		return
	}
	conclude(w, err)
}

// setPaused refuses a change that would do nothing, so that nobody takes a stopped input for resumed.
func (h *handler) setPaused(name string, side host.Side, paused bool) error {
	isStopped := func(b core.BindingStatus) bool { return b.Name == name && b.Input && b.State == core.Stopped }
	if side != host.OutputSide && slices.ContainsFunc(h.bindings(), isStopped) {
		return fmt.Errorf("binding %q is stopped; set it to STARTED first", name)
	}
	return h.inner.SetPaused(name, side, paused)
}

// conclude answers a request for a change.
func conclude(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, core.ErrUnknownBinding):
		fail(w, http.StatusNotFound, err)
	case err != nil:
		fail(w, http.StatusConflict, err)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}
