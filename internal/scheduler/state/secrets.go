package state

import "github.com/stowage/stowage/checkpoint"

// SecretBucket holds the role's secrets, which no dump may show.
const SecretBucket checkpoint.Bucket = "secrets"
