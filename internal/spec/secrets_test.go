package spec

import "testing"

func TestHiddenValuesLeaveTheOriginalAloneAndCannotBeApplied(t *testing.T) {
	original := Service{StatefulSet: &StatefulSet{Env: map[string]string{"PASSWORD": "hunter2"}}}
	hidden := original.WithoutSecrets().StatefulSet
	if hidden.Env["PASSWORD"] != hiddenValue || original.StatefulSet.Env["PASSWORD"] != "hunter2" {
		t.Errorf("the copy has %q, and the original %q", hidden.Env, original.StatefulSet.Env)
	}
	if hidden.validateEnv() == nil {
		t.Error("a hidden value was accepted")
	}
}
