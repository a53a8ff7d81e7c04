// Package sdk is all that the author of a binder needs.
//
// A binder connects streamhost to one kind of broker. It implements [Binder],
// [Producer] and [Consumer], describes itself in a [Spec], and runs as its own
// program:
//
//	func main() { sdk.Serve(sdk.Plugin{Spec: spec, Open: open}) }
//
// The same [Plugin] value can be linked into an application instead.
//
// The host does the conversion, partition choice, retries and reconnection.
// A binder never retries: when its connection breaks it reports the error, and
// the host closes that producer or consumer and binds a new one, with back-off.
//
// A message never changes once it has been handed over, by either side, so both
// may keep and share it without copying. Only the slices that pass through
// Receive and Settle may be used again, by the next call.
package sdk
