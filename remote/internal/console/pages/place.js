// Every view has a URL: #/SECTION/NAME?QUERY. Opening one never changes anything.

export function href(section, name = '', query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${section}${name && '/'}${encodeURIComponent(name)}${search && '?'}${search}`;
}

export function here() {
  const [, section, name, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  try {
    return {section, name: decodeURIComponent(name), query: Object.fromEntries(new URLSearchParams(search))};
  } catch {
    return {section: null, name: '', query: {}};
  }
}

// varied is this view's URL with some of its query changed.
export function varied(changes) {
  const {section, name, query} = here();
  return href(section, name, {...query, ...changes});
}

export const letterHref = letter => href('messages', letter.uniqueId || `${letter.brokerName}:${letter.offsetId}`, {topic: letter.topic});
