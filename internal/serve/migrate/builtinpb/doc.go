// Package builtinpb holds the messages in the files of Mesos' built-in storage provider.
package builtinpb
