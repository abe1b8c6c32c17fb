package registrar

import (
	"github.com/troupemq/troupe/actors/internal/idhosts"
	"github.com/troupemq/troupe/messages"
)

// learnIDHosts adds to the group's addresses in offset ids those that a name server has told, and the
// broker's own. It saves them inside the actor: that is rare, and keeps the writes in order.
func (r *registrar) learnIDHosts(told *messages.IdHosts) {
	if r.idHosts == nil {
		r.idHosts = r.folder.SavedIDHosts()
	}
	merged := idhosts.Merge(r.idHosts, told)
	if own := r.view.Settings().Host().String(); !idhosts.Has(merged, own) {
		merged = idhosts.Merge(merged, idhosts.One(own, r.view.Now().UnixMilli()))
	}
	if merged == r.idHosts {
		return
	}
	r.idHosts = merged
	if err := r.folder.SaveIDHosts(merged); err != nil {
		r.ctx.Logger().Warn("cannot save the addresses that this broker's offset ids hold; only the name servers have them", "error", err)
	}
}
