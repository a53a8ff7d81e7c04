// Package cases has an experiment or more for each rule of the binder specification.
package cases

import (
	"slices"

	"github.com/streamhost/streamhost/conformance/internal/combined"
	"github.com/streamhost/streamhost/conformance/internal/edges"
	"github.com/streamhost/streamhost/conformance/internal/journey"
	"github.com/streamhost/streamhost/conformance/internal/model"
	"github.com/streamhost/streamhost/conformance/internal/optional"
	"github.com/streamhost/streamhost/conformance/internal/outage"
	"github.com/streamhost/streamhost/conformance/internal/probe"
	"github.com/streamhost/streamhost/conformance/internal/scale"
)

// All lists the suite in the order of its reports.
func All() []probe.Case {
	return slices.Concat(binderCases, sendCases, messageCases, groupCases, partitionCases, settleCases,
		flowCases, parkCases, replayCases, waitingCases, featureCases, edges.Cases(), combined.Cases(), optional.Cases(), scale.Cases(), outage.Cases(), journey.Cases(), model.Cases())
}
