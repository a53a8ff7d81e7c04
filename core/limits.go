package core

import (
	"fmt"
	"time"

	"github.com/streamhost/streamhost/sdk"
)

// The limits on one message, beside the configured max-message-size.
const (
	maxHeaders     = 1024
	maxHeaderBytes = 1 << 20
	// maxReasonBytes cuts the reason that is stored with a parked message.
	maxReasonBytes = 8 << 10
)

const (
	defaultWindow    = 2048
	defaultBatchSize = 100
	// bindTimeout ends a bind that a broker neither answers nor refuses. It leaves
	// room for a group's rebalance.
	bindTimeout = 2 * time.Minute
	// closeTime is what each step of closing still gets once the grace period is over.
	closeTime = 2 * time.Second
)

func (h *Host) checkLimits(m *sdk.Message) error {
	switch size := len(m.Headers.Packed()); {
	case len(m.Payload)+len(m.Key) > h.config.MaxMessageSize:
		return fmt.Errorf("%w: %d bytes, and streamhost.max-message-size is %d",
			ErrTooLarge, len(m.Payload)+len(m.Key), h.config.MaxMessageSize)
	case size > maxHeaderBytes:
		return fmt.Errorf("%w: %d bytes of headers, and the limit is %d", ErrTooLarge, size, maxHeaderBytes)
	case size > 2*maxHeaders && m.Headers.Len() > maxHeaders: // no header takes less than two bytes
		return fmt.Errorf("%w: %d headers, and the limit is %d", ErrTooLarge, m.Headers.Len(), maxHeaders)
	}
	return nil
}
