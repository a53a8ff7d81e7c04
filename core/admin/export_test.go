package admin

import "time"

func init() { sampleInterval = time.Second }
