//go:build !linux

package main

import "log"

func main() { log.Fatal("chaos needs Linux, for its signals and /proc") }
