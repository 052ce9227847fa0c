package spec

// hiddenValue replaces a value that may be a secret. A spec that holds it is refused.
const hiddenValue = "[hidden from a read-only token]"

// WithoutSecrets returns a copy in which the variables' values are hidden.
func (s Service) WithoutSecrets() Service {
	if s.StatefulSet == nil {
		return s
	}
	set := *s.StatefulSet
	set.Env = make(map[string]string, len(set.Env))
	for name := range s.StatefulSet.Env {
		set.Env[name] = hiddenValue
	}
	s.StatefulSet = &set
	return s
}
