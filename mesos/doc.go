// Package mesos speaks Apache Mesos' v1 HTTP APIs: the wire types that Stowage
// uses, arithmetic on resources, RecordIO, Mesos' JSON and an HTTP client.
//
// Field names and numbers are Mesos' own. Fields that are not declared here
// survive a round trip in protobuf, and are dropped in JSON.
package mesos
