package view

// Listing is what the registrar last found of the name servers.
type Listing struct {
	// Heard: some name server answered the last registration. Accepted: one has listed the broker since its start.
	Heard, Accepted bool
}

func (v *View) Listing() *Listing { return v.listing.Load() }

// ListingPublisher publishes the Listing. The registrar has it.
type ListingPublisher struct{ view *View }

// ForRegistrar hands on the right to publish the Listing.
func (p CatalogPublisher) ForRegistrar() ListingPublisher { return ListingPublisher(p) }

func (p ListingPublisher) Publish(listing Listing) { p.view.listing.Store(&listing) }
