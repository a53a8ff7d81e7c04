package core

import (
	"bytes"

	"github.com/streamhost/streamhost/internal/wire"
	"github.com/streamhost/streamhost/sdk"
)

// Small payloads share blocks.
const blockSize, maxSmallPayload = 16 << 10, 4 << 10

// shelf holds copies of an output's payloads, since a sender may change its own
// once the send has returned. An encoded one may be the sender's too, as a
// json.RawMessage is.
type shelf struct {
	// borrows is set if the binder is done with a payload when it resolves it, as
	// a plugin's client is. A linked binder may keep what it is given.
	borrows bool
	// block is the loan that free is the end of.
	block wire.Loan
	free  []byte
}

func isSmall(payload []byte) bool { return len(payload) > 0 && len(payload) <= maxSmallPayload }

// keepAlone copies a payload that is not small. It needs no lock, which the copying would hold up.
func (s *shelf) keepAlone(m *sdk.Message) (loan wire.Loan) {
	if !s.borrows || len(m.Payload) == 0 {
		m.Payload = bytes.Clone(m.Payload)
		return loan
	}
	loan = wire.Borrow(len(m.Payload))
	copy(loan.Frame, m.Payload)
	m.Payload = loan.Frame
	return loan
}

// keepSmall returns a copy of a payload of the newest flight.
func (s *shelf) keepSmall(payload []byte, f *flight) []byte {
	switch {
	case len(payload) <= len(s.free):
	case s.borrows:
		f.owe(s.block)
		s.block = wire.Borrow(blockSize)
		s.free = s.block.Frame
	default:
		s.free = make([]byte, blockSize)
	}
	kept := s.free[:len(payload):len(payload)]
	s.free = s.free[copy(kept, payload):]
	return kept
}

func (f *flight) owe(loan wire.Loan) {
	if loan.Frame != nil {
		f.loans = append(f.loans, loan)
	}
}

// release takes a flight that has landed after all before it, and whether it was the last.
func (s *shelf) release(f *flight, last bool) {
	for _, loan := range f.loans {
		loan.Return()
	}
	if f.loans = nil; last && s.block.Frame != nil {
		s.block.Return()
		s.block, s.free = wire.Loan{}, nil
	}
}
