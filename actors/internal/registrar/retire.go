package registrar

import "maps"

// storedWhileDraining counts the messages that have entered a draining broker's queues, and the
// sends, which may have left one waiting outside them. It is 0 for a broker that is in service.
func (r *registrar) storedWhileDraining() (count int64) {
	if !r.view.Settings().Draining {
		return 0
	}
	for _, topic := range r.view.Topics.All() {
		count += topic.Stored.Messages.Load()
	}
	return count + int64(r.view.Meters.SendTime.Read().Count)
}

// forgottenElsewhere lists the broker names that the other name servers have just been told to
// forget. Name servers do not know each other, so this is how the rest of them hear of it.
func (r *registrar) forgottenElsewhere(to *server) map[string]int64 {
	forgotten := map[string]int64{}
	for _, s := range r.servers {
		if s != to {
			maps.Copy(forgotten, s.answer.GetForgotten())
		}
	}
	return forgotten
}
