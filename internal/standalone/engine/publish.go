package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

var errProviderLeft = errors.New("the resource provider disconnected")

// publish is a PUBLISH_RESOURCES that awaits its one answer.
type publish struct {
	// resources are those of the task that waits.
	resources []*mesos.Resource
	answer    chan error
}

// requestPublish sends a PUBLISH_RESOURCES to each provider that t uses. As with an agent, it lists what all tasks use
// of that provider, t's resources first.
func (e *Engine) requestPublish(t *task) (answers []<-chan error) {
	var asked []string
	for _, wanted := range t.info.GetResources() {
		id := providerOf(wanted)
		if id == "" || slices.Contains(asked, id) {
			continue
		}
		asked = append(asked, id)
		request := &publish{answer: make(chan error, 1)}
		answers = append(answers, request.answer)
		p := e.providers[id]
		if p == nil {
			request.answer <- errProviderLeft
			continue
		}
		provided := func(user *task) []*mesos.Resource {
			return slices.DeleteFunc(slices.Clone(user.info.GetResources()), func(r *mesos.Resource) bool {
				return providerOf(r) != id
			})
		}
		request.resources = provided(t)
		listed := provided(t)
		for _, user := range e.tasks {
			if user != t && !user.state.Terminal() {
				listed = append(listed, provided(user)...)
			}
		}
		uuid := mesos.NewUUID()
		p.publishes[string(uuid.GetValue())] = request
		p.stream.send(&resourceprovider.Event{
			Type:             resourceprovider.Event_PUBLISH_RESOURCES.Enum(),
			PublishResources: &resourceprovider.Event_PublishResources{Uuid: uuid, Resources: listed},
		})
	}
	return answers
}

func (e *Engine) published(p *provider, update *resourceprovider.Call_UpdatePublishResourcesStatus) error {
	key := string(update.GetUuid().GetValue())
	request := p.publishes[key]
	if request == nil {
		return nil
	}
	delete(p.publishes, key)
	if update.GetStatus() != resourceprovider.Call_UpdatePublishResourcesStatus_OK {
		request.answer <- fmt.Errorf("resource provider %s answered %s", p.info.GetName(), update.GetStatus())
		return nil
	}
	err := e.checkPublished(request.resources)
	request.answer <- err
	return err
}
