//go:build linux

package main

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
)

func TestTheJudgeOfTransactionsFindsEachViolation(t *testing.T) {
	const records = transactedKeys + 2
	var all []int
	for n := 1; n < records; n++ {
		all = append(all, n)
	}
	for verdict, committed := range map[string]struct{ results, parked []int }{
		"0 lost, 0 repeated, 0 out of order, 0 wrongly": {all, []int{0}},
		"1 lost, 0 repeated, 0 out of order, 0 wrongly": {all[1:], []int{0}},
		"0 lost, 1 repeated, 0 out of order, 0 wrongly": {slices.Concat(all[:1], all), []int{0}},
		"0 lost, 0 repeated, 1 out of order, 0 wrongly": {slices.Concat(all[1:], all[:1]), []int{0}},
		"0 lost, 0 repeated, 0 out of order, 2 wrongly": {slices.Concat([]int{0}, all[1:]), []int{1}},
	} {
		var out strings.Builder
		r := &rig{options: options{messages: records, out: &out}}
		err := r.judgeTransactions(t.Context(), func(_ context.Context, topic string, _ sarama.IsolationLevel, visit func(int)) error {
			numbers := committed.parked
			if topic == second {
				numbers = committed.results
			}
			for _, n := range numbers {
				visit(n)
			}
			return nil
		})
		if clean := strings.Count(verdict, "0") == 4; clean != (err == nil) || !strings.Contains(out.String(), verdict) {
			t.Errorf("got %v and %q, want %q", err, out.String(), verdict)
		}
	}
}
