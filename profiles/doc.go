// Package profiles fetches, checks and remembers disk profiles, in the format of Mesos' URI disk profile adaptor.
//
// A [Profile] gives a name, such as "fast", to a way of making volumes: a CSI capability, and parameters
// for the plugin. A framework asks for a disk by that name. A selector says which providers offer it.
//
// A name keeps its meaning, since volumes and offers refer to it. Profiles can be added and
// withdrawn, and their selectors can change. A document that gives a known name another meaning is refused,
// unless it says that it means to, by raising the profile's revision.
//
// The [Catalog] holds the profiles in force. It stores the last good document, so a provider can start
// while the source is out of reach, and a bad document changes nothing.
package profiles
