package fetch

import "time"

// rack returns client.rack, or "" for a while after a follower has failed, since its leader would name it again.
func (c *Consumer) rack() string {
	if c.Props.Rack == "" {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.rackFailed) < c.Props.MetadataAge {
		return ""
	}
	return c.Props.Rack
}

func (c *Consumer) onFollower(claim *claim) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !claim.sent.IsZero()
}

// chooseReplica moves a claim to the follower that its leader has named. After a
// while it asks the leader again, which alone knows whether that one keeps up.
func (c *Consumer) chooseReplica(claim *claim, named int32) {
	switch {
	case named >= 0:
		follower := c.Cluster.Address(named)
		if follower == "" {
			c.rackFailed = time.Now()
			return
		}
		claim.leader, claim.sent = follower, time.Now()
		c.wakeFetchers()
	case !claim.sent.IsZero() && time.Since(claim.sent) > c.Props.MetadataAge:
		claim.leader, claim.sent = "", time.Time{}
		c.unlocated.Raise()
	}
}

// leaveFollower is for a claim that has failed.
func (c *Consumer) leaveFollower(claim *claim) {
	if !claim.sent.IsZero() {
		claim.sent, c.rackFailed = time.Time{}, time.Now()
	}
}
