package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamhost/streamhost/conformance/internal/rig"
	"github.com/streamhost/streamhost/conformance/internal/verdict"
	"github.com/streamhost/streamhost/sdk"
)

// Decide has a delivery settled in the background. The probe's lock is held.
func (m *Member) Decide(d *Delivery, action sdk.Action) {
	if action != 0 {
		d.action = action
		m.due = append(m.due, d)
	}
}

func (m *Member) recall(partition int, through sdk.Token) {
	m.p.Update(func() {
		m.Recalls[partition] = max(m.Recalls[partition], through)
		for _, d := range m.All {
			m.giveBack(d)
		}
	})
}

// giveBack releases a delivery if a recall covers it.
func (m *Member) giveBack(d *Delivery) bool {
	through, recalled := m.Recalls[d.Partition]
	if !recalled || d.Token > through || d.action != 0 || m.Stubborn {
		return false
	}
	d.recalled = true
	m.Decide(d, sdk.Release)
	return true
}

// AckAll acks what the member holds, and all that it gets from now on.
func (m *Member) AckAll() {
	m.p.Update(func() {
		Acking(m)
		m.DecideHeld(m.All, sdk.Ack)
	})
}

// DecideHeld is Decide, for those deliveries that have no action yet.
func (m *Member) DecideHeld(deliveries []*Delivery, action sdk.Action) {
	for _, d := range deliveries {
		if d.action == 0 {
			m.Decide(d, action)
		}
	}
}

func (m *Member) settleLoop() {
	var due []*Delivery
	takeDue := func() bool {
		due, m.due = m.due, nil
		return len(due) > 0 || m.leaving
	}
	for m.p.watch(m.p.Ctx, takeDue) && len(due) > 0 {
		failures, err := m.submit(m.p.Ctx, due, "")
		for _, failure := range failures {
			// A binder that moves partitions, or repeats messages, may revoke a token at any time.
			if !errors.Is(failure.Err, sdk.ErrStale) || !m.p.Caps.Rebalances && !m.p.Caps.Duplicates {
				err = fmt.Errorf("token %d: %w", failure.Token, failure.Err)
			}
		}
		if err != nil {
			m.breaks("Settle", err)
		}
	}
}

// submit settles deliveries with the actions decided for them, and records the answer.
func (m *Member) submit(ctx context.Context, deliveries []*Delivery, reason string) ([]sdk.Failure, error) {
	settlements := make([]sdk.Settlement, len(deliveries))
	var used []sdk.Token
	m.p.Update(func() {
		for i, d := range deliveries {
			settlements[i] = m.settlement(d, d.action, reason)
		}
		if m.p.Exacting {
			used = m.used
		}
	})
	for i, token := range used {
		at := len(settlements) / (2 - i) // in the middle, and at the end
		settlements = slices.Insert(settlements, at, sdk.Settlement{Token: token, Action: settlements[max(at-1, 0)].Action, Reason: "stale"})
	}
	failures, err := m.SettleTokens(ctx, settlements)
	clear(settlements) // Settle must not keep the slice.
	for _, token := range used {
		if i := slices.IndexFunc(failures, func(f sdk.Failure) bool { return f.Token == token && errors.Is(f.Err, sdk.ErrStale) }); i >= 0 {
			failures = slices.Delete(failures, i, i+1)
		} else if err == nil && !m.p.outage.Load() {
			m.p.End(&verdict.Verdict{Rule: "6.5", Symptom: verdict.BadToken, Seen: fmt.Sprintf("%s settled the used token %d among live ones, and got no ErrStale for it", m.Label, token)})
		}
	}
	failed := map[sdk.Token]bool{}
	for _, failure := range failures {
		failed[failure.Token] = true
	}
	m.p.Update(func() {
		if err == nil && len(failures) == 0 {
			m.spend(deliveries)
		}
		for _, d := range deliveries {
			// An ack may have taken effect even though the consumer broke.
			d.recalled, d.acked = d.recalled || failed[d.Token], !failed[d.Token] && d.action == sdk.Ack
			if d.acked && m.Group.ByID[d.ID][0] == d {
				m.p.progress++
			}
			m.unsettled.Messages--
			m.unsettled.Bytes -= d.Size()
			for _, repeat := range d.repeats {
				action := sdk.Ack
				if d.action == sdk.Release {
					action = sdk.Release
				}
				repeat.Member.DecideHeld([]*Delivery{repeat}, action)
			}
		}
	})
	// The token of a message that has come again may have lapsed.
	return slices.DeleteFunc(failures, func(f sdk.Failure) bool {
		return m.p.Caps.Duplicates && errors.Is(f.Err, sdk.ErrStale) && Read(m.p, func() bool {
			return slices.ContainsFunc(deliveries, func(d *Delivery) bool { return d.Token == f.Token && len(d.repeats) > 0 })
		})
	}), err
}

// settlement returns one for a delivery, and notes what may follow from it. The probe's lock is held.
func (m *Member) settlement(d *Delivery, action sdk.Action, reason string) sdk.Settlement {
	m.checkContent(d) // It must not have changed while it was held.
	if from := m.p.Sent[d.ID]; from.trail != nil {
		from.note(m, action)
	}
	return sdk.Settlement{Token: d.Token, Action: action, Reason: cmp.Or(d.ParkReason, reason)}
}

// spend keeps up to two tokens of deliveries that are settled.
func (m *Member) spend(deliveries []*Delivery) {
	if len(deliveries) > 0 {
		m.used = slices.Compact([]sdk.Token{deliveries[0].Token, deliveries[len(deliveries)-1].Token})
	}
}

// SettleTokens makes one call to Settle, and records nothing.
func (m *Member) SettleTokens(ctx context.Context, settlements []sdk.Settlement) (failures []sdk.Failure, err error) {
	err = m.settling.Pass(ctx, func() error {
		return m.p.within(ctx, func(ctx context.Context) (err error) {
			failures, err = m.Bound.Settle(ctx, settlements)
			return err
		})
	})
	for _, failure := range failures {
		m.p.inspectText("a failed settlement", fmt.Sprint(failure.Err))
	}
	return failures, err
}

// SettleNow makes one call to Settle, which may fail.
func (m *Member) SettleNow(ctx context.Context, action sdk.Action, deliveries ...*Delivery) ([]sdk.Failure, error) {
	settlements := Read(m.p, func() (all []sdk.Settlement) {
		for _, d := range deliveries {
			d.action, all = action, append(all, m.settlement(d, action, ParkReason))
		}
		return all
	})
	return m.Bound.Settle(ctx, settlements)
}

// Settle ends deliveries in one call, which must succeed.
func (m *Member) Settle(action sdk.Action, deliveries ...*Delivery) {
	m.SettleBecause("", action, deliveries...)
}

// SettleBecause is Settle, with a reason.
func (m *Member) SettleBecause(reason string, action sdk.Action, deliveries ...*Delivery) {
	m.settleEach(reason, func(int) sdk.Action { return action }, deliveries)
}

// SettleInTurn is Settle, with the actions taken in turn.
func (m *Member) SettleInTurn(actions []sdk.Action, deliveries ...*Delivery) {
	m.settleEach(ParkReason, func(i int) sdk.Action { return actions[i%len(actions)] }, deliveries)
}

func (m *Member) settleEach(reason string, action func(i int) sdk.Action, deliveries []*Delivery) {
	m.p.Update(func() {
		for i, d := range deliveries {
			d.action = action(i)
		}
	})
	// One call may stand for many writes to the broker.
	patience := m.p.Patience() * time.Duration(1+len(deliveries)/500)
	err := rig.Bounded(m.p.Ctx, patience, func(ctx context.Context) error {
		failures, err := m.submit(ctx, deliveries, reason)
		if err == nil && len(failures) > 0 {
			return fmt.Errorf("%d of %d live tokens failed, the first with: %w", len(failures), len(deliveries), failures[0].Err)
		}
		return err
	})
	m.p.stopIfEnded()
	m.p.Must("Settle", err)
}
