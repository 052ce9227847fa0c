// Package csiclient is one client for CSI plugins, whether they speak version 1 or 0.2 of the standard.
//
// A [Client] begins with a handshake, in which it finds the plugin's version and its [Capabilities].
// Calls wait for that. When the plugin restarts on another socket, [Client.SetEndpoints] points the
// client at it, and the handshake is made again.
//
// Each method makes one attempt, with a deadline. It is for the caller to repeat a call, because only
// the caller knows whether it has saved its intent. An error names the call and the volume, and keeps
// the gRPC status in its chain, so status.Code tells a refusal from an unknown outcome.
//
// The client adds the configured secrets to each request, and takes them out of each error. It
// follows the pages of a listing, and returns the whole of it or an error.
package csiclient
