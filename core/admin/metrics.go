package admin

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/streamhost/streamhost/core"
)

func bindingMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("streamhost_"+name, help, []string{"binding", "direction", "destination", "group", "binder"}, nil)
}

func binderMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("streamhost_"+name, help, []string{"binder", "type"}, nil)
}

func outboxMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("streamhost_outbox_"+name, help, []string{"outbox"}, nil)
}

var (
	receivedMetric = bindingMetric("received_messages_total", "Messages received.")
	ackedMetric    = bindingMetric("acked_messages_total", "Messages acked.")
	retriedMetric  = bindingMetric("retried_messages_total", "Attempts after the first.")
	requeuedMetric = bindingMetric("requeued_messages_total", "Failed messages given back to their group.")
	parkedMetric   = bindingMetric("parked_messages_total", "Messages parked.")
	droppedMetric  = bindingMetric("dropped_messages_total", "Failed messages dropped.")
	sentMetric     = bindingMetric("sent_messages_total", "Messages confirmed by the broker.")
	failedMetric   = bindingMetric("failed_messages_total", "Sends that were refused or not confirmed.")
	inFlightMetric = bindingMetric("inflight_messages", "Messages that are unsettled or unconfirmed.")
	backlogMetric  = bindingMetric("backlog_messages", "Messages that are not handled yet.")
	latencyMetric  = bindingMetric("latency_seconds", "Time in a handler for an input, and to the confirm for an output.")
	runningMetric  = bindingMetric("binding_running", "1 unless the binding is paused or stopped.")
	failingMetric  = bindingMetric("binding_failing", "1 if the binding should work and does not.")
	stalledMetric  = bindingMetric("binding_stalled", "1 while some of the binding's work makes no progress.")
	restartsMetric = binderMetric("plugin_restarts_total", "Restarts of a binder's plugin.")
	pluginUpMetric = binderMetric("plugin_up", "1 if the binder is linked or its plugin is running.")

	outboxBacklogMetric  = outboxMetric("backlog_messages", "Rows in an outbox.")
	outboxSetAsideMetric = outboxMetric("set_aside_messages", "Rows in an outbox that cannot be sent.")
	outboxOldestMetric   = outboxMetric("oldest_age_seconds", "The age of an outbox's oldest row.")
)

// metrics uses a registry of its own, so that hosts and applications cannot clash.
func (h *handler) metrics() http.HandlerFunc {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{h})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP
}

// collector reads the host's own counters at each scrape.
type collector struct{ *handler }

// Describe sends nothing, since the series come and go with the bindings.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	backlogs := c.backlogs()
	for _, b := range c.bindings() {
		direction := "output"
		if b.Input {
			direction = "input"
		}
		s := newSeries(out, b.Name, direction, b.Destination, b.Group, b.Binder)
		if b.Input {
			s.counter(receivedMetric, b.Received)
			s.counter(ackedMetric, b.Acked)
			s.counter(retriedMetric, b.Retried)
			s.counter(requeuedMetric, b.Requeued)
			s.counter(parkedMetric, b.Parked)
			s.counter(droppedMetric, b.Dropped)
			if backlog, known := backlogs[b.Name]; known {
				s.gauge(backlogMetric, backlog)
			}
		} else {
			s.counter(sentMetric, b.Confirmed)
			s.counter(failedMetric, b.Failed)
		}
		s.gauge(inFlightMetric, b.InFlight)
		s.flag(runningMetric, b.State == core.Running)
		s.flag(failingMetric, b.Err != nil)
		s.flag(stalledMetric, b.Stall != "")
		s.histogram(latencyMetric, b.Latency)
	}
	for _, box := range c.host.Outboxes() {
		status := box.Status()
		s := newSeries(out, status.Table)
		s.gauge(outboxBacklogMetric, status.Backlog)
		s.gauge(outboxSetAsideMetric, status.SetAside)
		s.gauge(outboxOldestMetric, int64(status.Oldest.Seconds()))
	}
	for _, b := range c.host.Binders() {
		s := newSeries(out, b.Name, b.Type)
		s.counter(restartsMetric, int64(b.Restarts))
		s.flag(pluginUpMetric, b.Linked || b.PID != 0)
	}
}

// series sends the metrics that share a set of labels.
type series struct {
	out    chan<- prometheus.Metric
	labels []string
}

func newSeries(out chan<- prometheus.Metric, labels ...string) series {
	for i, label := range labels { // a message's header can name a destination
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	return series{out, labels}
}

func (s series) counter(metric *prometheus.Desc, value int64) {
	s.out <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, float64(value), s.labels...)
}

func (s series) gauge(metric *prometheus.Desc, value int64) {
	s.out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(value), s.labels...)
}

func (s series) flag(metric *prometheus.Desc, set bool) {
	var value int64
	if set {
		value = 1
	}
	s.gauge(metric, value)
}

func (s series) histogram(metric *prometheus.Desc, h core.Histogram) {
	var total uint64
	buckets := map[float64]uint64{}
	for i, count := range h.Counts {
		total += uint64(count)
		if i < len(h.Bounds) {
			buckets[h.Bounds[i].Seconds()] = total
		}
	}
	s.out <- prometheus.MustNewConstHistogram(metric, total, h.Sum.Seconds(), buckets, s.labels...)
}
