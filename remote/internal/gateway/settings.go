package gateway

import "github.com/troupemq/troupe/messages"

func getSettings(*request) *messages.GetSettings { return &messages.GetSettings{} }

func settingsReply(_ *call, settings *messages.Settings) reply {
	version := withJSON(versionToJSON(settings.Version)).body
	return reply{fields: []field{text("version", string(version))}, body: []byte(settings.Properties)}
}

func updateSettings(r *request) *messages.UpdateSettings {
	return &messages.UpdateSettings{Properties: r.asText("body", r.Body)}
}

func putValue(r *request) *messages.PutValue {
	return &messages.PutValue{Namespace: r.text("namespace"), Key: r.text("key"), Value: r.optionalText("value")}
}

func deleteValue(r *request) *messages.DeleteValue {
	return &messages.DeleteValue{Namespace: r.text("namespace"), Key: r.text("key")}
}

func getValue(r *request) *messages.GetValues {
	return &messages.GetValues{Namespace: r.text("namespace"), Key: new(r.text("key"))}
}

func valueReply(k *call, values *messages.Values) reply {
	key := k.asked.(*messages.GetValues).GetKey()
	value, ok := values.Values[key]
	if !ok {
		return failed(messages.Errorf(messages.Error_NOT_FOUND, "the key %.100q has no value", key))
	}
	return withFields(text("value", value))
}

func listValues(r *request) *messages.GetValues {
	return &messages.GetValues{Namespace: r.text("namespace")}
}

func valuesReply(_ *call, values *messages.Values) reply {
	return withJSON(object{}.With("table", table(values.Values)))
}
